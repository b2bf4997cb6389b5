"""The tools of MCP servers."""

from noeta_server.plugins.mcp.plugin import McpServer

__all__ = ["McpServer"]
