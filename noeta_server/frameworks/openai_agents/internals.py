"""Every use of a part of the SDK that is not public. Check these when the SDK's version is raised."""

from collections.abc import Callable
from typing import Any

from agents import Agent, FunctionTool, Handoff, Model, ModelSettings
from agents.models._retry_runtime import provider_managed_retries_disabled
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner
from agents.tool import _DEFAULT_FAILURE_HANDLED_ATTR
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval

__all__ = [
    "AgentRunner",
    "get_default_agent_runner",
    "provider_managed_retries_disabled",
    "set_default_agent_runner",
]


def target_of(handoff: Handoff[Any, Any]) -> Agent[Any] | None:
    """None if `handoff()` did not make it."""
    target = handoff._agent_ref() if handoff._agent_ref else None
    return target if isinstance(target, Agent) else None


def agent_of(tool: object) -> Agent[Any] | None:
    """The agent whose `as_tool` made it."""
    agent = getattr(tool, "_agent_instance", None)
    return agent if isinstance(agent, Agent) else None


def url_of(model: object) -> str:
    client = getattr(model, "_client", None)
    return str(getattr(client, "base_url", None) or getattr(model, "base_url", None) or "")


async def needs_approval(tool: FunctionTool, context: ToolContext[Any], arguments: str) -> bool:
    """The SDK also asks a person if validation would change the arguments that the policy saw."""
    verdict = await evaluate_function_tool_approval(tool, context, arguments, context.tool_call_id)
    return verdict.outcome == "require_approval"


def on_handled_error(copied: FunctionTool, notice: Callable[[], None]) -> None:
    """A tool's `failure_error_function` turns an exception into a result that looks like any other."""
    invoker: Any = copied.on_invoke_tool
    if report := getattr(invoker, "_on_handled_error", None):

        def reported(*args: Any) -> None:
            notice()
            report(*args)

        invoker._on_handled_error = reported


def waive_output_schema(context: ToolContext[Any]) -> None:
    setattr(context, _DEFAULT_FAILURE_HANDLED_ATTR, True)


class WrappedModel(Model):
    """It passes on the questions that the SDK's loop asks of a model."""

    def __init__(self, inner: Model) -> None:
        self.inner = inner

    def get_default_model_settings(self) -> ModelSettings | None:
        return self.inner.get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **options: Any) -> ModelSettings:
        return self.inner._get_request_settings(settings, **options)

    def _supports_default_prompt_cache_key(self) -> bool:
        return bool(getattr(self.inner, "_supports_default_prompt_cache_key", bool)())

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self.inner._cleanup_on_run_end(owner)
