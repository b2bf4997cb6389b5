"""Starting work: runners, their claims and leases, and schedules."""
