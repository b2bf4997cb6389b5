"""Where and when a task runs: its place in the queue, its claim, and the runners that may take it."""
