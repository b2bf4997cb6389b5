"""Checks of what clients, runners and imports send, made before the store sees it."""
