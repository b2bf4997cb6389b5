"""Running a tool or an output function as a recorded call."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, get_type_hints

from pydantic import TypeAdapter
from pydantic_ai import Agent, ModelRetry, RunContext, ToolDefinition
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.messages import ToolCallPart
from pydantic_ai.output import OutputContext
from pydantic_ai.toolsets import AbstractToolset, ToolsetTool
from pydantic_core import SchemaValidator, core_schema, to_jsonable_python

from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.notes import Notes
from noeta_server.frameworks.pydantic_ai.backend import PreparedCall
from noeta_server.frameworks.pydantic_ai.survey import outputs_of
from noeta_server.sdk.framework import Call, Framework, Turn

_ANYTHING = SchemaValidator(core_schema.any_schema())


@dataclass(frozen=True)
class Hosting:
    turn: Turn
    framework: Framework
    # The agents that tools may run, and what makes them durable.
    delegates: Sequence[Agent[Any, Any]]
    durability: Callable[[], AbstractCapability[Any]]
    notes: Notes


hosting: ContextVar[Hosting] = ContextVar("hosting")
# The call as the model made it, since toolsets are told only its validated arguments.
running_call: ContextVar[ToolCallPart] = ContextVar("running_call")
in_tool = ContextVar("in_tool", default=False)
# Tells apart the agents that one tool runs side by side.
lane = ContextVar("lane", default="")
_recording: ContextVar[Call | None] = ContextVar("recording", default=None)


def current_turn() -> Turn:
    return hosting.get().turn


def call_of(part: ToolCallPart) -> Call:
    return Call(part.tool_call_id, part.tool_name, part.args_as_json_str(), lane.get())


async def run_tool(
    gate: AbstractToolset[Any],
    toolset: AbstractToolset[Any],
    name: str,
    args: dict[str, Any],
    ctx: RunContext[Any],
    tool: ToolsetTool[Any],
) -> Any:
    call = call_of(running_call.get())
    if call == _recording.get():
        # A capability renamed the tool, so the call has come by twice.
        return await toolset.call_tool(name, args, ctx, tool)

    async def run(ctx: RunContext[Any], edited: str | None) -> Any:
        # Noeta has asked already, so the tool must not ask again.
        if call.name in hosting.get().framework.approval:
            ctx = replace(ctx, tool_call_approved=True)
        return await toolset.call_tool(
            name, await _validated(tool, edited, ctx) if edited else args, ctx, tool
        )

    return await _through(gate, call, ctx, run, hosting.get().notes)


async def run_output_function(
    gate: AbstractToolset[Any],
    ctx: RunContext[Any],
    about: OutputContext,
    output: Any,
    handler: Callable[[Any], Awaitable[Any]],
) -> Any:
    """`handler` runs the function and then the validators."""
    name, part, made = about.function_name or "output", about.tool_call, []
    if part:
        call = call_of(part)._replace(name=name)
    else:
        call = Call("", name, to_json({"output": to_jsonable_python(output)}), lane.get())

    async def run(_: RunContext[Any], edited: str | None) -> Any:
        if edited:
            raise ModelRetry(f"It was not run. The user wants these arguments instead: {edited}")
        made.append(await handler(output))
        return to_jsonable_python(made[0], bytes_mode="base64")

    try:
        recorded = await _through(gate, call, ctx, run)
    except ToolFailed as failure:
        raise ModelRetry(failure.message) from None
    if made:
        return made[0]
    for function in outputs_of(ctx.agent.output_type if ctx.agent else ()):
        if getattr(function, "__name__", None) == name:
            # A validator may have returned another type, and then the JSON form is all there is.
            with suppress(Exception):
                return TypeAdapter(get_type_hints(function)["return"]).validate_python(recorded)
    return recorded


async def _through(
    gate: AbstractToolset[Any],
    call: Call,
    ctx: RunContext[Any],
    run: Callable[[RunContext[Any], str | None], Awaitable[Any]],
    notes: Notes | None = None,
) -> Any:
    """`run` is given the arguments only if a reviewer has edited them."""

    async def start(ctx: RunContext[Any], arguments: str) -> Any:
        same = arguments == call.input_json or from_json(arguments) == from_json(call.input_json)
        with ExitStack() as stack:
            stack.callback(_recording.reset, _recording.set(call))
            if not in_tool.get():
                stack.callback(in_tool.reset, in_tool.set(True))
                # An override is held in a context variable, so only this call sees it.
                for agent in hosting.get().delegates:
                    own = agent.effective_root_capability.capabilities
                    stack.enter_context(agent.override(capabilities=[*own, hosting.get().durability()]))
            return await run(ctx, None if same else arguments)

    # The definition is a bare one, because a tool with `durable=False` would run again in every replay.
    tool = PreparedCall(
        toolset=gate,
        tool_def=ToolDefinition(name=call.name),
        max_retries=0,
        args_validator=_ANYTHING,
        call=call,
        run=start,
        notes=notes,
    )
    return await gate.call_tool(call.name, {}, ctx, tool)


async def _validated(tool: ToolsetTool[Any], arguments: str, ctx: RunContext[Any]) -> dict[str, Any]:
    """A reviewer's arguments pass the same checks as the model's."""
    args: dict[str, Any] = tool.args_validator.validate_json(arguments, context=ctx.validation_context)
    if tool.args_validator_func and inspect.isawaitable(checking := tool.args_validator_func(ctx, **args)):
        await checking
    return args
