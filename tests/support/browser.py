"""Flags that keep Chromium from doing work of its own beside the page under test."""

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
