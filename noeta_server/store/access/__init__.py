"""Tokens and sign-in sessions."""
