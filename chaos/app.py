"""The agents under load. A job's name is its first message, and every effect and answer is named after it."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from chaos.journal import EFFECTS_VARIABLE, Journal
from noeta_client.content import text_of
from noeta_server import Agent, ToolContext, WorkflowContext, tool, workflow
from noeta_server.kernel.request import ModelRequest
from noeta_server.models import ScriptedModel, call
from noeta_server.workflows.results import StepFailed

# Time for a kill to land on either side of an effect, and inside a model call.
_WINDOW_S = 0.03


async def _effect(kind: str, task_id: str, name: str, key: str) -> str:
    await asyncio.sleep(_WINDOW_S)
    Journal(Path(os.environ[EFFECTS_VARIABLE])).add(kind, task=task_id, name=name, key=key)
    await asyncio.sleep(_WINDOW_S)
    return name


@tool
async def charge(ctx: ToolContext, name: str) -> str:
    """Must never happen twice."""
    return await _effect("unsafe", ctx.task_id, name, ctx.idempotency_key)


@tool(approval=True)
async def refund(ctx: ToolContext, name: str) -> str:
    """Must never happen twice, or without approval."""
    return await _effect("unsafe", ctx.task_id, name, ctx.idempotency_key)


@tool(retry_safe=True)
async def save(ctx: ToolContext, name: str) -> str:
    """May happen again, with the same key."""
    return await _effect("safe", ctx.task_id, name, ctx.idempotency_key)


def _scripted(script) -> ScriptedModel:
    async def reply(request: ModelRequest):
        await asyncio.sleep(_WINDOW_S)
        job = text_of(request.messages[0].content)
        calls = script(job)
        return calls[request.replies] if request.replies < len(calls) else f"finished {job}"

    return ScriptedModel(reply)


def _work(job: str) -> list:
    batch = [call("charge", name=f"{job}/first"), call("save", name=f"{job}/save")]
    return [batch, call("charge", name=f"{job}/second")]


def _delegate(job: str) -> list:
    return [[call("delegate", agent="worker", task=f"{job}/{side}") for side in ("left", "right")]]


worker = Agent("worker", _scripted(_work), tools=[charge, save], description="Charges and saves.")
desk = Agent("desk", _scripted(lambda job: [call("refund", name=f"{job}/refund")]), tools=[refund])
lead = Agent("lead", _scripted(_delegate), subagents=[worker])
chat = Agent("chat", _scripted(_work), tools=[charge, save])


@workflow
async def pipeline(ctx: WorkflowContext, job: str) -> str:
    async def step(kind: str, name: str) -> str:
        return await _effect(kind, ctx.task_id, name, ctx.idempotency_key)

    with suppress(StepFailed):
        await ctx.step("charge", step, "unsafe", f"{job}/charge")
    tasks = [ctx.task("worker", f"{job}/{number}") for number in range(3)]
    await ctx.wave("work", tasks, concurrency=2, on_failure="collect")
    await ctx.sleep(0.2)
    await ctx.signal("go")
    with suppress(StepFailed):
        await ctx.step("save", step, "safe", f"{job}/save", retry_safe=True)
    return f"finished {job}"
