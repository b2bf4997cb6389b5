"""What cannot be made durable. An agent that is met only during a run is checked then."""

from collections.abc import Mapping
from typing import Any

import agents
from agents import Agent, ModelSettings, RunConfig

from noeta_server.frameworks.adapter import Adapter

_HARMLESS = (
    agents.FunctionTool,
    agents.WebSearchTool,
    agents.FileSearchTool,
    agents.ImageGenerationTool,
    agents.ToolSearchTool,
)
_HISTORY = ("session", "conversation_id", "previous_response_id", "auto_previous_response_id")
_REPEATED = "it acts inside a model call, which a crash repeats"


def check_tool(adapter: Adapter, tool: Any) -> None:
    if isinstance(tool, _HARMLESS):
        return
    what = f"the {type(tool).__name__} {getattr(tool, 'name', '')!r}"
    if isinstance(tool, agents.CodeInterpreterTool):
        if isinstance(tool.tool_config.get("container"), str):
            adapter.refuse(what, f'{_REPEATED}, and its container outlives the call; use {{"type": "auto"}}')
    elif isinstance(tool, agents.HostedMCPTool):
        adapter.refuse(what, f"{_REPEATED}; put the server in mcp_servers=")
    elif isinstance(tool, agents.ShellTool) and tool.executor is None:
        adapter.refuse(what, _REPEATED)
    else:
        adapter.refuse(
            what, "its calls cannot be recorded, so a replay would repeat them; use a function_tool"
        )


def check_agent(adapter: Adapter, agent: Agent[Any]) -> None:
    if any(base.__module__.startswith("agents.sandbox") for base in type(agent).__mro__):
        adapter.refuse(f"the SandboxAgent {agent.name!r}", "its workspace would not outlive a crash")
    _check_settings(adapter, agent.model_settings)
    for tool in agent.tools:
        check_tool(adapter, tool)


def check_run(adapter: Adapter, options: Mapping[str, Any], config: RunConfig) -> None:
    for name in _HISTORY:
        if options.get(name) not in (None, False):
            adapter.refuse(
                f"{name}=", "Noeta keeps the conversation, and a replay would add to this one again"
            )
    for name in ("sandbox", "input_queue"):
        if getattr(config, name) is not None:
            adapter.refuse(f"RunConfig({name}=)", "what it holds would not outlive a crash")
    _check_settings(adapter, config.model_settings)


def _check_settings(adapter: Adapter, settings: ModelSettings | None) -> None:
    if settings is not None and settings.timeout is not None:
        why = "it would count waits for limits and outages; set the timeout on the OpenAI client"
        adapter.refuse("ModelSettings(timeout=)", why)
