"""Read-only views for clients and operators."""
