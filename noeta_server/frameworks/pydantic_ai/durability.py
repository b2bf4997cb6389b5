"""The capability that is added to a run to make it durable."""

import asyncio
import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self
from zlib import crc32

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolApproved,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import (
    AbstractCapability,
    CapabilityOrdering,
    CombinedCapability,
    ModelFallback,
    WrapToolExecuteHandler,
)
from pydantic_ai.durable_exec import JSON_CODEC, BaseDurabilityCapability, DurabilityEngineSpec
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ModelResponse, ToolCallPart
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool, WrapperToolset

from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.pydantic_ai import calls
from noeta_server.frameworks.pydantic_ai.backend import Backend, Gate
from noeta_server.frameworks.pydantic_ai.calls import (
    call_of,
    current_turn,
    hosting,
    in_tool,
    lane,
    running_call,
)
from noeta_server.frameworks.pydantic_ai.models import RecordedModel
from noeta_server.frameworks.pydantic_ai.servers import with_servers_recorded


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
        # The names of the tools that the agent's toolsets have offered in this run.
        self.listed: set[str] = set()

    @property
    def in_durable_context(self) -> bool:
        return hosting.get(None) is not None

    def get_durable_operation_backend(self) -> Backend:
        return Backend(current_turn, lane.get)

    def for_agent(self, agent: AbstractAgent[Any, Any]) -> AbstractCapability[Any]:
        bound = super().for_agent(_Gated(agent, self._gate, self._model))
        return CombinedCapability([_AddedTools(), bound])

    async def for_run(self, ctx: RunContext[Any]) -> Self:
        return copy.copy(self)

    def _durable_gate(self) -> AbstractToolset[Any]:
        gate = super().get_wrapper_toolset(self._gate)
        assert gate is not None
        return gate

    async def wrap_run(self, ctx: RunContext[Any], *, handler: Any) -> Any:
        chains = leaves(ctx.root_capability) if ctx.root_capability else []
        self._fallbacks = sum(len(each.models) for each in chains if isinstance(each, ModelFallback))
        if in_tool.get():
            prompt = [ctx.prompt] if isinstance(ctx.prompt, str) else ctx.prompt or ()
            texts = [each for each in prompt if isinstance(each, str)]
            token = lane.set(f"{crc32(to_json(texts).encode())}")
        else:
            token = lane.set("")
        try:
            return await super().wrap_run(ctx, handler=handler)
        finally:
            lane.reset(token)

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
        return RecordedModel(
            model,
            current_turn(),
            hosting.get().notes,
            lane.get(),
            lambda: 0 < self._attempt <= self._fallbacks,
        )

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        if not self.in_durable_context:
            return None
        self.listed = set()
        return _Recorded(with_servers_recorded(toolset, current_turn(), ""), self)

    async def record(
        self,
        toolset: AbstractToolset[Any],
        name: str,
        args: Any,
        ctx: RunContext[Any],
        tool: ToolsetTool[Any],
    ) -> Any:
        return await calls.run_tool(self._durable_gate(), toolset, name, args, ctx, tool)

    async def wrap_output_process(
        self, ctx: RunContext[Any], *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        if not (self.in_durable_context and output_context.has_function):
            return await handler(output)
        return await calls.run_output_function(self._durable_gate(), ctx, output_context, output, handler)

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: WrapToolExecuteHandler,
    ) -> Any:
        token = running_call.set(call)
        try:
            return await handler(args)
        finally:
            running_call.reset(token)

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """The agent's own handlers come first, so these are the calls that they left."""
        if not self.in_durable_context:
            return None
        approvals, results = {}, {}

        async def approve(part: ToolCallPart) -> None:
            prompt = _prompt(f"Allow {part.tool_name}?", part, requests)
            decision = await current_turn().approve(call_of(part), prompt)
            edited = from_json(decision.edited_json) if decision.edited_json else None
            result = ToolApproved(override_args=edited) if decision.allowed else ToolDenied(decision.message)
            approvals[part.tool_call_id] = result

        async def ask(part: ToolCallPart) -> None:
            prompt = _prompt(f"What is the result of {part.tool_name}?", part, requests)
            answers = await current_turn().ask(call_of(part), [{"id": "result", "question": prompt}])
            result = answers["result"]["other"] if answers else ToolFailed("The user gave no result.")
            results[part.tool_call_id] = result

        await asyncio.gather(*map(approve, requests.approvals), *map(ask, requests.calls))
        return requests.build_results(approvals=approvals, calls=results)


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
    durability: NoetaDurability

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        tools = await self.wrapped.get_tools(ctx)
        self.durability.listed.update(tools)
        return tools

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        return await self.durability.record(self.wrapped, name, tool_args, ctx, tool)


class _AddedTools(AbstractCapability[Any]):
    """Other capabilities wrap the recorded toolset, and may add tools of their own as they do."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    def get_wrapper_toolset(self, toolset: AbstractToolset[Any]) -> AbstractToolset[Any] | None:
        return _RecordedIfAdded(toolset) if hosting.get(None) else None


class _RecordedIfAdded(WrapperToolset[Any]):
    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        durability = NoetaDurability.from_run_context(ctx)
        assert durability is not None
        # A tool with a kind is Pydantic AI's own, such as its tool search, and changes only the run.
        if name in durability.listed or tool.tool_def.tool_kind:
            return await self.wrapped.call_tool(name, tool_args, ctx, tool)
        return await durability.record(self.wrapped, name, tool_args, ctx, tool)
