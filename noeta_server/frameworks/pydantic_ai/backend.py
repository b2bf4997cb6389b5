"""The operations that `pydantic_ai.durable_exec` hands to an engine, as tool calls and steps."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any
from zlib import crc32

from pydantic_ai import RunContext
from pydantic_ai.durable_exec import (
    CapabilityOperationParams,
    DurableOperation,
    DurableOperationBackend,
    JournalOperationNamer,
    ToolsetCallToolParams,
    durable_unit_scope,
)
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import FunctionToolset, ToolsetTool

from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.notes import Notes
from noeta_server.sdk.framework import Call, CallResult, Turn

_NAMER = JournalOperationNamer("agent")
_WAITS = {
    "approval_required": "The tool asked for approval.",
    "call_deferred": "The tool deferred its result.",
}


@dataclass(kw_only=True)
class PreparedCall(ToolsetTool[Any]):
    """One call of any toolset's tool. `run` takes the context to run in, and the arguments as JSON."""

    call: Call
    run: Callable[[RunContext[Any], str], Awaitable[Any]]
    notes: Notes | None
    arguments: str = ""


class Gate(FunctionToolset[Any]):
    """Every tool call goes through this one toolset, since Pydantic AI makes only those with ids durable.

    Pydantic AI then records what a tool emits, enqueues or raises for the model along with its result.
    """

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        assert isinstance(tool, PreparedCall)
        return await tool.run(ctx, tool.arguments)


class Backend(DurableOperationBackend[dict[str, Any]]):
    def __init__(self, turn: Callable[[], Turn], lane: Callable[[], str]) -> None:
        self._turn, self._lane = turn, lane

    def bind(self, operation: DurableOperation[Any, Any, Any]) -> "_Bound":
        return _Bound(operation, self._turn, self._lane)

    def config_for_tool(
        self, operation: DurableOperation[Any, Any, Any], *, tool: object | None, tool_name: str
    ) -> dict[str, Any]:
        return {}

    def registrations(self) -> Sequence[Callable[..., object]]:
        return ()


@dataclass
class _Bound:
    operation: DurableOperation[Any, Any, Any]
    turn: Callable[[], Turn]
    lane: Callable[[], str]

    async def __call__(self, params: Any, *, config: object | None = None) -> Any:
        run = self._tool if isinstance(params, ToolsetCallToolParams) else self._step
        return self.operation.result_codec.load(from_json(await run(params)))

    async def _run(self, params: Any) -> Any:
        with durable_unit_scope():
            return self.operation.result_codec.dump(await self.operation.handler(params))

    async def _tool(self, params: ToolsetCallToolParams) -> str:
        tool = params.tool
        assert isinstance(tool, PreparedCall)

        async def work(arguments: str) -> CallResult:
            tool.arguments = arguments
            return _result(await self._run(params))

        result = await self.turn().tool(tool.call, work)
        if tool.notes is not None:
            tool.notes.add(tool.call.id, result.note)
        if result.data is None:
            raise ToolFailed(result.text)
        return result.data

    async def _step(self, params: Any) -> str:
        async def work() -> str:
            return to_json(await self._run(params))

        lane = f"{self.lane()}/{params.run_context.tool_call_id or ''}"
        if isinstance(params, CapabilityOperationParams):
            # These tell apart operations that run side by side. Richer arguments may hold the time of day.
            plain = [each for each in params.arguments.values() if isinstance(each, str | int)]
            lane += f"/{crc32(to_json(plain).encode())}"
        return await self.turn().step(_NAMER.operation_name(self.operation.operation_id), work, lane)


def _result(payload: dict[str, Any]) -> CallResult:
    """`payload` is a `pydantic_ai.durable_exec.CallToolResult` as JSON."""
    if "result" in payload:
        value = payload["result"]
        if isinstance(value, dict) and value.get("kind") == "tool-return":
            value = value.get("return_value")
    else:
        value = _WAITS.get(payload["kind"]) or payload.get("message") or payload.get("errors")
    is_error = "result" not in payload and payload["kind"] not in _WAITS
    return CallResult(value if isinstance(value, str) else to_json(value), is_error, to_json(payload))
