"""Limits on the calls of a model and on the running tasks of an agent, which hold across runners."""
