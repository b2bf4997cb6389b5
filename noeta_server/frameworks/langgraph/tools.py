"""A LangChain tool's call as one of Noeta's."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.pydantic import get_fields
from langgraph.errors import GraphInterrupt, ParentCommand
from langgraph.prebuilt import ToolRuntime
from langgraph.types import Command, interrupt
from pydantic import ValidationError
from pydantic_core import PydanticCustomError, to_jsonable_python

from noeta_server.frameworks.langgraph.run import GraphRun, Scope, current_tool, digest, node_attempt
from noeta_server.frameworks.langgraph.values import Values, compact
from noeta_server.sdk.framework import Call, CallResult


def jsonable(value: Any) -> Any:
    return to_jsonable_python(value, fallback=repr, bytes_mode="base64", inf_nan_mode="strings")


async def call_tool(run: GraphRun, execute: Callable[..., Awaitable[Any]], call: dict[str, Any]) -> Any:
    tool, id = call["self"], call.get("tool_call_id")
    shown = jsonable(_own_arguments(tool, call["tool_input"]))
    lane = await run.lane(f"{tool.name}/{id}", digest(shown))
    node, outer_tool = run.node(), current_tool.get()
    started = False

    async def work(arguments_json: str) -> CallResult:
        nonlocal started
        started, given, scope = True, call["tool_input"], Scope(lane, node)
        if tool.name in run.gated:
            given = _edited(given, shown, json.loads(arguments_json))
        current_tool.set(scope)
        return await _outcome(run, scope, execute(**call | {"tool_input": given}))

    # A start that ends in `interrupt()` is followed by another, once that has been answered.
    own_interrupts, start = 0, 0
    while True:
        key, started = f"{lane}.{start}", False
        result = await _once(run, Call(id or "", tool.name, compact(shown), key), work)
        if outer_tool:
            outer_tool.inner_calls.append(key)
        if result.data is None:
            if id is None:
                raise ToolException(result.text)
            failure = ToolMessage(result.text, tool_call_id=id, name=tool.name, status="error")
            _add_note(failure, id, result.note)
            return failure
        outcome = Values().read(json.loads(result.data))
        if "interrupts" not in outcome:
            break
        for inner, known in outcome["inner_calls"].items():
            if inner not in run.results:
                run.results[inner] = run.loop.create_future()
                run.results[inner].set_result(CallResult(*known))
        if not any(each.id in run.answered for each in outcome["interrupts"]):
            raise GraphInterrupt(outcome["interrupts"])
        own_interrupts, start = own_interrupts + outcome["own"], start + 1
    # A node's answers are handed out in order, so those that the tool had must not go to a later interrupt.
    for _ in range(0 if started else own_interrupts):
        interrupt(None)
    _add_note(outcome.get("value", outcome.get("jump")), id, result.note)
    return _returned(outcome)


def _add_note(value: Any, id: str | None, note: str) -> None:
    """Put what the reviewer changed or said in the call's message, which may be inside a Command."""
    if not note:
        return
    if isinstance(value, Command):
        _add_note(value.update.get("messages") if isinstance(value.update, dict) else value.update, id, note)
    elif isinstance(value, list):
        for each in value:
            _add_note(each, id, note)
    elif isinstance(value, ToolMessage) and value.tool_call_id == id:
        if isinstance(value.content, str):
            value.content += f"\n\n{note}"
        else:
            value.content.append({"type": "text", "text": note})


async def _once(run: GraphRun, call: Call, work: Callable[[str], Awaitable[CallResult]]) -> CallResult:
    """A node's retry policy repeats only a tool that failed and is safe to repeat."""
    key, attempt = call.lane, node_attempt()
    known = run.results.get(key)
    if known and not (call.name in run.safe and run.failed_in_attempt.get(key, attempt) < attempt):
        return await asyncio.shield(known)
    outcome: asyncio.Future[CallResult] = run.loop.create_future()
    run.results[key] = outcome
    run.failed_in_attempt.pop(key, None)
    try:
        outcome.set_result(await run.turn.tool(call, work))
    except Exception as error:
        run.failed_in_attempt[key] = attempt
        outcome.set_exception(error)
    except BaseException:
        run.failed_in_attempt[key] = attempt
        outcome.set_result(CallResult("This call was cancelled, so its outcome is unknown.", True))
        raise
    return outcome.result()


async def _outcome(run: GraphRun, scope: Scope, running: Awaitable[Any]) -> CallResult:
    """LangGraph acts on these exceptions, so a replay needs more of them than their class and message."""
    outcome: dict[str, Any]
    try:
        value = await running
        outcome, text = {"value": value}, _text(value)
        is_error = isinstance(value, ToolMessage) and value.status == "error"
    except GraphInterrupt as stop:
        inner = {key: _settled(run.results[key]) for key in scope.inner_calls}
        outcome = {"interrupts": list(stop.args[0]), "own": not scope.ran_graph, "inner_calls": inner}
        text, is_error = "It called interrupt(), and starts again once that is answered.", False
    except ParentCommand as jump:
        outcome, text, is_error = {"jump": jump.args[0]}, _text(jump.args[0]), False
    except ValidationError as error:
        faults = [
            [each["type"], each["msg"], each["loc"], jsonable(each["input"])] for each in error.errors()
        ]
        outcome, text, is_error = {"invalid": [error.title, faults]}, str(error), True
    return CallResult(text, is_error, compact(Values().write(outcome)))


def _settled(outcome: asyncio.Future[CallResult]) -> list[Any]:
    return list(CallResult(str(error), True) if (error := outcome.exception()) else outcome.result())


def _returned(outcome: dict[str, Any]) -> Any:
    if "jump" in outcome:
        raise ParentCommand(outcome["jump"])
    if "invalid" in outcome:
        title, faults = outcome["invalid"]
        raise ValidationError.from_exception_data(
            title,
            [
                {"type": PydanticCustomError(kind, message), "loc": tuple(place), "input": given}
                for kind, message, place, given in faults
            ],
        )
    return outcome["value"]


def _text(value: Any) -> str:
    if isinstance(value, Command):
        messages = value.update.get("messages") if isinstance(value.update, dict) else None
        if isinstance(messages, list) and messages and isinstance(messages[-1], ToolMessage):
            value = messages[-1]
    if isinstance(value, ToolMessage):
        return str(value.text)
    return value if isinstance(value, str) else compact(jsonable(value))


def _own_arguments(tool: BaseTool, given: Any) -> dict[str, Any]:
    """Leave out what LangGraph injects, such as the graph's whole state."""
    if not isinstance(given, dict):
        return {next(iter(tool.args), "input"): given}
    injected: set[str] = set()
    if not isinstance(schema := tool.tool_call_schema, dict):
        injected = get_fields(tool.get_input_schema()).keys() - get_fields(schema).keys()
    return {
        name: value
        for name, value in given.items()
        if name not in injected and not isinstance(value, ToolRuntime)
    }


def _edited(given: Any, shown: dict[str, Any], approved: dict[str, Any]) -> Any:
    """An argument that the reviewer left alone stays the object that it was."""
    if approved == shown or not isinstance(given, dict):
        return given if approved == shown else approved
    kept = {name: value for name, value in given.items() if name not in shown or name in approved}
    return kept | {name: value for name, value in approved.items() if (name, value) not in shown.items()}
