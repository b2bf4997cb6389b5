"""The commands that run an agent, starting the servers that it needs."""
