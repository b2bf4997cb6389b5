"""The agents under load. A job's name is its first message, and every effect and answer is named after it."""

import asyncio
import json
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from chaos.journal import EFFECTS_VARIABLE, PROCESS_VARIABLE, SIGHTINGS_VARIABLE, Journal
from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent, ToolContext, WorkflowContext, tool, workflow
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models import Model, ScriptedModel, call
from noeta_server.plugins import Plugin
from noeta_server.sdk.workflow.results import StepFailed

# Time for a kill to land on either side of an effect, and inside a model call.
_WINDOW_S = 0.03
_CRUNCH_S = 0.2
# Calls that burned CPU at once would slow the start of the others, and so never pile up.
_GATHER_S = 5
# Longer than a lease and a stall, so that these calls are in flight when a stall ends.
_LINGER_S = 20


def _sighting(kind: str, task_id: str, **fields: str) -> None:
    """Note that this runner has the task, which the log does not say."""
    journal = Journal(Path(os.environ[SIGHTINGS_VARIABLE]))
    journal.add(kind, task=task_id, process=os.environ[PROCESS_VARIABLE], at=time.time(), **fields)


def _happen(kind: str, task_id: str, name: str, key: str) -> str:
    Journal(Path(os.environ[EFFECTS_VARIABLE])).add(kind, task=task_id, name=name, key=key)
    return name


async def effect(kind: str, task_id: str, name: str, key: str, then_s: float = _WINDOW_S) -> str:
    _sighting("runs", task_id, name=name)
    await asyncio.sleep(_WINDOW_S)
    _happen(kind, task_id, name, key)
    await asyncio.sleep(then_s)
    return name


class Witness(Plugin):
    """Names the runner before each start, since a kill may come between the start and the tool's code."""

    name = "witness"

    def before_model(self, view):
        _sighting("holds", view.task_id)

    def before_tool(self, view, call):
        _sighting("holds", view.task_id)


@tool
async def charge(ctx: ToolContext, name: str) -> str:
    """Must never happen twice."""
    return await effect("unsafe", ctx.task_id, name, ctx.idempotency_key)


@tool(approval=True)
async def refund(ctx: ToolContext, name: str) -> str:
    """Must never happen twice, or without approval."""
    return await effect("unsafe", ctx.task_id, name, ctx.idempotency_key)


@tool(retry_safe=True)
async def save(ctx: ToolContext, name: str) -> str:
    """May happen again, with the same key."""
    return await effect("safe", ctx.task_id, name, ctx.idempotency_key)


@tool
def crunch(ctx: ToolContext, name: str) -> str:
    """Burns CPU in C code, which does not give up the GIL until it returns."""
    _sighting("runs", ctx.task_id, name=name)
    time.sleep(_GATHER_S)
    numbers, until = [0.1 + 0.2] * 250_000, time.thread_time() + _CRUNCH_S
    while time.thread_time() < until:
        json.dumps(numbers)
    return _happen("unsafe", ctx.task_id, name, ctx.idempotency_key)


@tool
async def linger(ctx: ToolContext, name: str) -> str:
    """Has its effect, and returns much later."""
    return await effect("unsafe", ctx.task_id, name, ctx.idempotency_key, _LINGER_S)


@tool(timeout=1)
async def overrun(ctx: ToolContext, name: str) -> str:
    """Has its effect, and then times out."""
    return await effect("unsafe", ctx.task_id, name, ctx.idempotency_key, _LINGER_S)


def _work(job: str) -> list[list[pb.Block]]:
    batch = [call("charge", name=f"{job}/first"), call("save", name=f"{job}/save")]
    return [batch, [call("charge", name=f"{job}/second")]]


def _delegate(job: str) -> list[list[pb.Block]]:
    return [[call("delegate", agent="worker", task=f"{job}/{side}") for side in ("left", "right")]]


def _once(name: str) -> Callable[[str], list[list[pb.Block]]]:
    return lambda job: [[call(name, name=f"{job}/{name}")]]


_SCRIPTS = {
    "worker": _work,
    "desk": _once("refund"),
    "lead": _delegate,
    "chat": _work,
    "cruncher": _once("crunch"),
    "sleeper": _once("linger"),
    "quitter": _once("linger"),
    "laggard": _once("overrun"),
}


def next_reply(agent: str, job: str, replies: int) -> list[pb.Block] | str:
    calls = _SCRIPTS[agent](job)
    return calls[replies] if replies < len(calls) else f"finished {job}"


def agents(model_for: Callable[[str], Model]) -> list[Agent]:
    def agent(name: str, **options) -> Agent:
        return Agent(name, model_for(name), plugins=[Witness()], **options)

    worker = agent("worker", tools=[charge, save], description="Charges and saves.")
    return [
        worker,
        agent("desk", tools=[refund]),
        agent("lead", subagents=[worker]),
        agent("chat", tools=[charge, save]),
        agent("cruncher", tools=[crunch]),
        agent("sleeper", tools=[linger]),
        agent("quitter", tools=[linger]),
        agent("laggard", tools=[overrun]),
    ]


def _scripted(agent: str) -> ScriptedModel:
    async def reply(request: ModelRequest):
        await asyncio.sleep(_WINDOW_S)
        return next_reply(agent, text_of(request.messages[0].content), request.replies)

    return ScriptedModel(reply)


worker, desk, lead, chat, cruncher, sleeper, quitter, laggard = agents(_scripted)


@workflow
async def pipeline(ctx: WorkflowContext, job: str) -> str:
    async def step(kind: str, name: str) -> str:
        return await effect(kind, ctx.task_id, name, ctx.idempotency_key)

    _sighting("holds", ctx.task_id)
    with suppress(StepFailed):
        await ctx.step("charge", step, "unsafe", f"{job}/charge")
    tasks = [ctx.task("worker", f"{job}/{number}") for number in range(3)]
    await ctx.wave("work", tasks, concurrency=2, on_failure="collect")
    await ctx.sleep(0.2)
    await ctx.signal("go")
    _sighting("holds", ctx.task_id)
    with suppress(StepFailed):
        await ctx.step("save", step, "safe", f"{job}/save", retry_safe=True)
    return f"finished {job}"
