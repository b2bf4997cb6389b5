"""The commands that run servers, and their options."""
