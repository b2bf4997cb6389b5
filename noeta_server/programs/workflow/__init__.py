"""Replaying a workflow against its log, and carrying out the calls that it makes."""
