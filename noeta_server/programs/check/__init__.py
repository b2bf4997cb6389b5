"""Trying an app on the open tasks with no write and no effect, to learn what deploying it would do."""
