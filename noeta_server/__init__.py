"""Define agents, tools and workflows for a Noeta runner to host."""

from typing import TYPE_CHECKING

from noeta_server.lazy import lazy_names

if TYPE_CHECKING:
    from noeta_server.agent import Agent
    from noeta_server.context import TaskView, ToolContext
    from noeta_server.tools.base import ToolError, ToolOutput, tool
    from noeta_server.workflows import StepFailed, WaveFailed, WorkflowContext, workflow

__all__ = [
    "Agent",
    "StepFailed",
    "TaskView",
    "ToolContext",
    "ToolError",
    "ToolOutput",
    "WaveFailed",
    "WorkflowContext",
    "tool",
    "workflow",
]

# Imported on first use, so that client commands start without the server's code.
_MODULES = {
    "Agent": "agent",
    "TaskView": "context",
    "ToolContext": "context",
    "ToolError": "tools.base",
    "ToolOutput": "tools.base",
    "tool": "tools.base",
    "StepFailed": "workflows",
    "WaveFailed": "workflows",
    "WorkflowContext": "workflows",
    "workflow": "workflows",
}
__getattr__ = lazy_names(__name__, _MODULES)
