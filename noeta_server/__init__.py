"""Define agents and tools for a Noeta runner to host."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from noeta_server.agent import Agent
    from noeta_server.context import TaskView, ToolContext
    from noeta_server.tools.base import ToolError, ToolOutput, tool

__all__ = ["Agent", "TaskView", "ToolContext", "ToolError", "ToolOutput", "tool"]

# Imported on first use, so that client commands start without the server's code.
_MODULES = {
    "Agent": "agent",
    "TaskView": "context",
    "ToolContext": "context",
    "ToolError": "tools.base",
    "ToolOutput": "tools.base",
    "tool": "tools.base",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
