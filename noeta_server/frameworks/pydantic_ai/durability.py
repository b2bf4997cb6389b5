"""The capability that is added to a run to make it durable."""

import asyncio
import copy
import inspect
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, Self
from zlib import crc32

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, ModelFallback, WrapToolExecuteHandler
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.pydantic_ai.backend import Backend, Gate, PreparedCall
from noeta_server.frameworks.pydantic_ai.models import RecordedModel
from noeta_server.frameworks.pydantic_ai.servers import with_servers_recorded
from noeta_server.sdk.framework import Call, Framework, Turn


@dataclass(frozen=True)
class Hosting:
    turn: Turn
    framework: Framework
    # The agents that tools may run.
    delegates: Sequence[Agent[Any, Any]]


hosting: ContextVar[Hosting] = ContextVar("hosting")
# The running call as the model made it. Toolsets are told only its validated arguments.
_call: ContextVar[ToolCallPart] = ContextVar("call")
_in_tool = ContextVar("in_tool", default=False)
# Tells apart the agents that one tool runs side by side.
_lane = ContextVar("lane", default="")


def _turn() -> Turn:
    return hosting.get().turn


def call_of(part: ToolCallPart) -> Call:
    return Call(part.tool_call_id, part.tool_name, part.args_as_json_str(), _lane.get())


def leaves(capability: AbstractCapability[Any]) -> list[AbstractCapability[Any]]:
    found: list[AbstractCapability[Any]] = []
    capability.apply(found.append)
    return found


class NoetaDurability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="Noeta",
        durable_unit_noun="call",
        durable_container_noun="turn",
        codec=JSON_CODEC,
        wrapped_toolset_kinds=frozenset({"function"}),
    )

    def __init__(self, model: Model | str | None = None) -> None:
        """`model` is the one that the run is given in place of the agent's."""
        super().__init__(name="agent")
        self._model, self._gate = model, Gate(id="noeta")
        self._fallbacks = self._attempt = 0

    @property
    def in_durable_context(self) -> bool:
        return hosting.get(None) is not None

    def get_durable_operation_backend(self) -> Backend:
        return Backend(_turn, _lane.get)

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        return super().for_agent(_Gated(agent, self._gate, self._model))

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy.copy(self)

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        chains = leaves(ctx.root_capability) if ctx.root_capability else []
        self._fallbacks = sum(len(each.models) for each in chains if isinstance(each, ModelFallback))
        if _in_tool.get():
            prompt = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
            texts = [each for each in prompt if isinstance(each, str)]
            token = _lane.set(f"{crc32(to_json(texts).encode())}")
        else:
            token = _lane.set("")
        try:
            return await super().wrap_run(ctx, handler=handler)
        finally:
            _lane.reset(token)

    # The base class uses the next three hooks to send a request to another process, which can have only
    # the models that were registered. Here it stays in this one, and `get_wrapper_model` records it.
    async def wrap_model_request(
        self, ctx: RunContext[Any], *, request_context: ModelRequestContext, handler: Any
    ) -> ModelResponse:
        response: ModelResponse = await handler(request_context)
        return response

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        return request_context

    async def prepare_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self._attempt = request_context.attempt
        return request_context

    def get_wrapper_model(self, model: Model) -> Model | None:
        if not self.in_durable_context:
            return None
        return RecordedModel(model, _turn(), _lane.get(), lambda: 0 < self._attempt <= self._fallbacks)

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        if not self.in_durable_context:
            return None
        gate = super().get_wrapper_toolset(self._gate)
        assert gate is not None
        return _Recorded(with_servers_recorded(toolset, _turn(), ""), lambda: gate)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        token = _call.set(call)
        try:
            return await handler(args)
        finally:
            _call.reset(token)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """The agent's own handlers come first, so these are the calls that they left."""
        if not self.in_durable_context:
            return None
        approvals, calls = {}, {}

        async def approve(part: ToolCallPart) -> None:
            prompt = _prompt(f"Allow {part.tool_name}?", part, requests)
            decision = await _turn().approve(call_of(part), prompt)
            edited = from_json(decision.edited_json) if decision.edited_json else None
            result = ToolApproved(override_args=edited) if decision.allowed else ToolDenied(decision.message)
            approvals[part.tool_call_id] = result

        async def ask(part: ToolCallPart) -> None:
            prompt = _prompt(f"What is the result of {part.tool_name}?", part, requests)
            answers = await _turn().ask(call_of(part), [{"id": "result", "question": prompt}])
            result = answers["result"]["other"] if answers else ToolFailed("The user gave no result.")
            calls[part.tool_call_id] = result

        await asyncio.gather(*map(approve, requests.approvals), *map(ask, requests.calls))
        return requests.build_results(approvals=approvals, calls=calls)


def _prompt(question: str, part: ToolCallPart, requests: DeferredToolRequests) -> str:
    metadata = requests.metadata.get(part.tool_call_id, {})
    details = [f"{name}: {value}" for name, value in metadata.items() if not name.startswith("pydantic_ai.")]
    return f"{question} ({', '.join(details)})" if details else question


class _Gated(WrapperAgent[Any, Any]):
    """The agent as the base class is shown it, with the gate as its only toolset."""

    def __init__(self, wrapped: AbstractAgent[Any, Any], gate: Gate, model: Model | str | None) -> None:
        super().__init__(wrapped)
        self._gate, self._run_model = gate, model

    @property
    def toolsets(self) -> Sequence[AbstractToolset[Any]]:
        return [self._gate]

    @property
    def model(self) -> Any:
        # A delegate may have none until it is run.
        return self._run_model or self.wrapped.model or "unknown"


@dataclass
class _Recorded(WrapperToolset[Any]):
    gate: Callable[[], AbstractToolset[Any]]

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        call, hosted = call_of(_call.get()), hosting.get()

        async def run(ctx: RunContext[Any], arguments: str) -> Any:
            # Noeta has asked already, so the tool must not ask again.
            if call.name in hosted.framework.approval:
                ctx = replace(ctx, tool_call_approved=True)
            args = tool_args
            if arguments != call.input_json and from_json(arguments) != from_json(call.input_json):
                args = await _validated(tool, arguments, ctx)
            with _delegating(hosted.delegates):
                return await self.wrapped.call_tool(name, args, ctx, tool)

        prepared = PreparedCall(
            toolset=self,
            # A tool that opted out of being recorded would run again in every replay.
            tool_def=replace(tool.tool_def, durable=None),
            max_retries=tool.max_retries,
            args_validator=tool.args_validator,
            call=call,
            run=run,
        )
        return await self.gate().call_tool(name, tool_args, ctx, prepared)


async def _validated(tool: ToolsetTool[Any], arguments: str, ctx: RunContext[Any]) -> dict[str, Any]:
    """A reviewer's arguments pass the same checks as the model's."""
    args: dict[str, Any] = tool.args_validator.validate_json(arguments, context=ctx.validation_context)
    if tool.args_validator_func and inspect.isawaitable(checking := tool.args_validator_func(ctx, **args)):
        await checking
    return args


def _delegating(agents: Sequence[Agent[Any, Any]]) -> ExitStack:
    """Make these agents durable for the running tool alone. An override is held in a context variable."""
    with ExitStack() as stack:
        if not _in_tool.get():
            stack.callback(_in_tool.reset, _in_tool.set(True))
            for agent in agents:
                own = agent.effective_root_capability.capabilities
                stack.enter_context(agent.override(capabilities=[*own, NoetaDurability()]))
        return stack.pop_all()
