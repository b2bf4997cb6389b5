"""What the two clients can do, written once as steps that either can perform."""
