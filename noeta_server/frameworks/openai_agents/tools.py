"""The SDK's function tools, run through the turn."""

import copy
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from agents import FunctionTool, ToolTimeoutError
from agents.tool import default_tool_timeout_error_message, invoke_function_tool
from agents.tool_context import ToolContext

from noeta_client.contract.text import to_json
from noeta_server.frameworks.openai_agents import internals, outputs
from noeta_server.frameworks.openai_agents.scope import current, entered
from noeta_server.sdk.framework import Call, CallResult

Ready = Callable[[ToolContext[Any]], Awaitable[str]]


def durable_tool(tool: FunctionTool, ready: Ready | None = None) -> FunctionTool:
    """`ready` is a step that must succeed before a call starts."""
    outer = copy.copy(tool)
    # The SDK would end its run to ask for approval, and would count the wait against the timeout.
    outer.needs_approval, outer.timeout_seconds = False, None
    outer.on_invoke_tool = _Invoker(tool, ready).invoke
    return outer


class _Invoker:
    def __init__(self, tool: FunctionTool, ready: Ready | None) -> None:
        self._tool, self._ready = tool, ready

    async def invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        result = await self._result(context, arguments)
        current.get().runs.notes.add(context.tool_call_id, result.note)
        if self._tool.output_json_schema is not None and (result.is_error or result.data is None):
            internals.waive_output_schema(context)
        return result.text if result.data is None else outputs.output_of(result.data)

    async def _result(self, context: ToolContext[Any], arguments: str) -> CallResult:
        scope, tool, ready = current.get(), self._tool, self._ready
        call = Call(context.tool_call_id, tool.name, arguments or "{}", scope.lane)
        lane, delegates = f"{scope.lane}/{call.id}", internals.agent_of(tool) is not None

        async def policy() -> str:
            return to_json(await internals.needs_approval(tool, context, arguments))

        async def work(given: str) -> CallResult:
            context.tool_arguments = given
            with entered(scope.within("", ordered=delegates)):
                return await self._run(context, given)

        asks: object = tool.needs_approval
        if callable(asks):
            # A policy that changed its mind in a replay would skip a request that a person has been shown.
            asks = await scope.turn.step(f"needs_approval:{tool.name}", policy, lane) == "true"
        if asks or tool.name in scope.runs.adapter.approval:
            decision = await scope.turn.approve(call)
            if not decision.allowed:
                return CallResult(decision.message, True)
            call = call._replace(input_json=decision.edited_json or call.input_json)
        if ready is not None:
            await scope.turn.step("mcp_ready", lambda: ready(context), lane)
        return await scope.turn.tool(call, work, delegates=delegates)

    async def _run(self, context: ToolContext[Any], arguments: str) -> CallResult:
        tool, inner, failed = self._tool, copy.copy(self._tool), list[bool]()
        inner.timeout_behavior = "raise_exception"
        internals.on_handled_error(inner, lambda: failed.append(True))
        try:
            output = await invoke_function_tool(function_tool=inner, context=context, arguments=arguments)
        except ToolTimeoutError as error:
            if tool.timeout_behavior == "raise_exception" or error.tool_name != tool.name:
                raise
            failed.append(True)
            output = await self._timeout_message(context, error)
        return outputs.result_of(tool, output, bool(failed))

    async def _timeout_message(self, context: ToolContext[Any], error: ToolTimeoutError) -> Any:
        if (explain := self._tool.timeout_error_function) is None:
            return default_tool_timeout_error_message(
                tool_name=error.tool_name, timeout_seconds=error.timeout_seconds
            )
        return await message if inspect.isawaitable(message := explain(context, error)) else message
