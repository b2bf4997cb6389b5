"""The tools of servers that implement noeta.v1.ToolService."""

from noeta_server.plugins.tool_server.plugin import ToolServer

__all__ = ["ToolServer"]
