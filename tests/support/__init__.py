"""What several test modules use. Import it as `tests.support`."""
