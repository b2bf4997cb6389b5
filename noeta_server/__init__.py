"""Define agents, tools and workflows for a Noeta runner to host."""

from typing import TYPE_CHECKING

from noeta_server.lazy import lazy_names

if TYPE_CHECKING:
    from noeta_server.kernel.task.effects import Retry
    from noeta_server.plugins.remote_agents import RemoteAgent
    from noeta_server.process.runner import Runner
    from noeta_server.runner.settings import RunnerSettings
    from noeta_server.sdk.agent import Agent
    from noeta_server.sdk.context import TaskView, ToolContext
    from noeta_server.sdk.tool import ToolError, ToolOutput, tool
    from noeta_server.sdk.workflow import (
        NeedsHuman,
        StepFailed,
        TaskFailed,
        WaveFailed,
        WorkflowContext,
        workflow,
    )

__all__ = [
    "Agent",
    "NeedsHuman",
    "RemoteAgent",
    "Retry",
    "Runner",
    "RunnerSettings",
    "StepFailed",
    "TaskFailed",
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
    "RemoteAgent": "plugins.remote_agents",
    "Runner": "process.runner",
    "RunnerSettings": "runner.settings",
    "Agent": "sdk.agent",
    "TaskView": "sdk.context",
    "ToolContext": "sdk.context",
    "ToolError": "sdk.tool",
    "ToolOutput": "sdk.tool",
    "tool": "sdk.tool",
    "StepFailed": "sdk.workflow",
    "NeedsHuman": "sdk.workflow",
    "Retry": "kernel.task.effects",
    "TaskFailed": "sdk.workflow",
    "WaveFailed": "sdk.workflow",
    "WorkflowContext": "sdk.workflow",
    "workflow": "sdk.workflow",
}
__getattr__ = lazy_names(__name__, _MODULES)
