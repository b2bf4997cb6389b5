"""The agent loop: model calls, tool calls and plugins' hooks."""
