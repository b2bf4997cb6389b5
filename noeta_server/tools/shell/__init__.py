"""The built-in shell."""
