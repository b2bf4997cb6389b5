"""Getting items to tasks: inboxes, open requests, and what is sent to a whole tree."""
