"""What an agent can do: the `@tool` decorator and the built-in tools."""

from noeta_server.tools.base import BadArguments, Tool, ToolError, ToolOutput, tool

__all__ = ["BadArguments", "Tool", "ToolError", "ToolOutput", "tool"]
