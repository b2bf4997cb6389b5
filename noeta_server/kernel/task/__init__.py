"""What every task's log has, whichever program runs it."""
