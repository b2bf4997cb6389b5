"""LangGraph's interrupts as requests to people."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

import jsonschema_rs
from langchain_core.messages import AIMessage
from langgraph.types import Interrupt

from noeta_server.frameworks.langgraph.refusals import Refusal, refuses
from noeta_server.frameworks.langgraph.saver import LogSaver
from noeta_server.frameworks.langgraph.tools import jsonable
from noeta_server.frameworks.langgraph.values import compact
from noeta_server.sdk.framework import Call, Turn

_YES = ("yes", "y", "true")


def describe(interrupts: Sequence[Interrupt], saver: LogSaver, thread: str) -> list[dict[str, Any]]:
    """As JSON, so that a replay can ask again without starting the interrupted nodes."""
    described = []
    for each in {each.id: each for each in interrupts}.values():
        value = jsonable(each.value)
        about = {"id": each.id, "value": value, "schema": each.response_schema}
        if isinstance(value, dict) and value.keys() >= {"action_requests", "review_configs"}:
            about["call_ids"] = _call_ids(value["action_requests"], _last_calls(each.id, saver, thread))
        described.append(about)
    return described


def _last_calls(interrupt_id: str, saver: LogSaver, thread: str) -> list[Any]:
    """The calls in the newest reply of the innermost graph that has this interrupt."""
    for namespace in sorted(saver.namespaces(), key=lambda each: (each.count(":"), saver.newest(each) or ""))[
        ::-1
    ]:
        found = saver.get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": namespace}})
        for _, channel, value in (found and found.pending_writes) or ():
            if found and channel == "__interrupt__" and any(each.id == interrupt_id for each in value):
                messages = reversed(found.checkpoint["channel_values"].get("messages", ()))
                return next((list(each.tool_calls) for each in messages if isinstance(each, AIMessage)), [])
    return []


def _call_ids(actions: list[Any], calls: list[Any]) -> list[str]:
    """HumanInTheLoopMiddleware leaves out the ids, which tie each approval to the call that it is for."""
    ids: list[str] = []
    for action in actions:
        same = (
            each["id"] for each in calls if (each["name"], each["args"]) == (action["name"], action["args"])
        )
        ids.append(next((id for id in same if id not in ids), ""))
    return ids


async def resume_values(turn: Turn, described: list[dict[str, Any]]) -> dict[str, Any]:
    answers = await asyncio.gather(*(_answer(turn, each) for each in described))
    return {each["id"]: answer for each, answer in zip(described, answers, strict=True)}


async def _answer(turn: Turn, about: dict[str, Any]) -> Any:
    lane, value = about["id"], about["value"]
    if "call_ids" in about:
        reviews = zip(value["action_requests"], value["review_configs"], about["call_ids"], strict=True)
        decisions = (
            _decide(turn, action, id, f"{lane}.{at}", config["allowed_decisions"])
            for at, (action, config, id) in enumerate(reviews)
        )
        return {"decisions": list(await asyncio.gather(*decisions))}
    if isinstance(value, dict) and value.get("type") == "tool_approval":
        # Only the schema of its answer says which decisions are allowed.
        schema = compact(about["schema"])
        allowed = [kind for kind in ("approve", "edit", "respond") if f'"const":"{kind}"' in schema]
        return await _decide(turn, value, value["tool_call_id"], lane, allowed)
    return await _ask(turn, lane, value, about["schema"])


async def _decide(
    turn: Turn, action: dict[str, Any], id: str, lane: str, allowed: list[str]
) -> dict[str, Any]:
    name, prompt = action["name"], action.get("description", "")
    if "approve" not in allowed and "edit" not in allowed:
        text = await _ask(turn, lane, prompt or name, {"type": "string"})
        return {"type": "respond" if "respond" in allowed else "reject", "message": text or "No answer."}
    decision = await turn.approve(Call(id, name, compact(action["args"]), lane), prompt)
    if not decision.allowed:
        return {"type": "reject", "message": decision.message}
    if not decision.edited_json and "approve" in allowed:
        return {"type": "approve"}
    if "edit" not in allowed:
        return {"type": "reject", "message": "The reviewer changed the arguments, which this tool forbids."}
    arguments = json.loads(decision.edited_json) if decision.edited_json else action["args"]
    return {"type": "edit", "edited_action": {"name": name, "args": arguments}}


async def _ask(turn: Turn, lane: str, value: Any, schema: dict[str, Any] | None) -> Any:
    """Return None if the person declines. An answer that does not fit the schema is asked for again."""
    question = asked = f"{value if isinstance(value, str) else compact(value)}\n\n{_hint(schema or {})}"
    call = Call("", "interrupt", compact({"value": value}), lane)
    while answers := await turn.ask(call, [{"id": "resume", "question": asked}]):
        answer = _read(answers["resume"]["other"], schema or {})
        plain = str(answer) if isinstance(answer, Refusal) else answer
        fault = next(
            jsonschema_rs.Draft202012Validator(schema or {}, retriever=_no_fetching).iter_errors(plain), None
        )
        if fault is None:
            return answer
        asked = f"{question}\n\nThe last answer did not fit: {fault.message}"
    return None


def _hint(schema: dict[str, Any]) -> str:
    if "enum" in schema:
        choices = (each if isinstance(each, str) else compact(each) for each in schema["enum"])
        return f"Answer one of: {', '.join(choices)}."
    match schema.get("type"):
        case "boolean":
            return "Answer yes or no."
        case "string":
            return "Answer in words."
        case "integer" | "number" as kind:
            return f"Answer with a {'whole ' if kind == 'integer' else ''}number."
    if schema:
        return f"Answer with JSON that fits this schema: {compact(schema)}"
    return 'Answer yes or no, or with other text or JSON. To refuse, begin with "no".'


def _read(text: str, schema: dict[str, Any]) -> Any:
    kind, word = schema.get("type"), text.strip().lower()
    if kind == "boolean" and (word in _YES or refuses(text)):
        return word in _YES
    if kind != "string" and word in ("true", "false"):
        return word == "true"
    answer = text if kind == "string" else _json_or_text(text)
    # A graph that asks for a text by its schema gets just that.
    return Refusal(answer) if kind != "string" and isinstance(answer, str) and refuses(answer) else answer


def _no_fetching(uri: str) -> Any:
    raise ValueError(f"an interrupt's response_schema may not refer to {uri}")


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
