"""Where a task's time went, from its log alone."""
