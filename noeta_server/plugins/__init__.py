"""Plugins: durable state, tools and hooks around an agent's loop."""

from noeta_server.kernel.agent.reducers import Record
from noeta_server.plugins.compaction import Compaction
from noeta_server.plugins.questions import Questions
from noeta_server.plugins.structured import StructuredOutput
from noeta_server.plugins.tool_server import ToolServer
from noeta_server.sdk.plugin import Allow, Ask, Deny, Plugin, Rewrite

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
