"""A workflow run's log folded into the calls that it has made."""
