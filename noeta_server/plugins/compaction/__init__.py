"""Keeps a conversation inside the model's window."""

from noeta_server.plugins.compaction.plugin import Compaction

__all__ = ["Compaction"]
