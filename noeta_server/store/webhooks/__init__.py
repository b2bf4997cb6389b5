"""Webhooks: who receives events, the messages that wait for them, and sending those."""
