"""Checking stored rows against the logs that they derive from, and rebuilding them."""
