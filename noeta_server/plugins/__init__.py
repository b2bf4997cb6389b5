"""Plugins: durable state, tools and hooks around an agent's loop."""

from noeta_server.kernel.reducers import Record
from noeta_server.plugins.base import Allow, Ask, Deny, Plugin, Rewrite
from noeta_server.plugins.compaction import Compaction
from noeta_server.plugins.questions import Questions
from noeta_server.plugins.structured import StructuredOutput
from noeta_server.plugins.tool_server import ToolServer

__all__ = [
    "Allow",
    "Ask",
    "Compaction",
    "Deny",
    "Plugin",
    "Questions",
    "Record",
    "Rewrite",
    "StructuredOutput",
    "ToolServer",
]
