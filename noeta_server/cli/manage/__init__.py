"""The commands that look at tasks, steer them and answer them."""
