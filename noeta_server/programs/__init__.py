"""What a runner can host. Each program turns a task's log into its next effects."""
