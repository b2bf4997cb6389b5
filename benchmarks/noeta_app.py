"""The workload as an agent and as a workflow. A task's first message starts with its number of rounds."""

import time

from benchmarks import workload
from benchmarks.workload import JOURNAL, REPLY_BYTES, RESULT_BYTES, noise, slow_step
from noeta_server import Agent, ToolContext, WorkflowContext, tool, workflow
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models import ScriptedModel, call


@tool
async def work(ctx: ToolContext) -> str:
    """Do one piece of work."""
    if JOURNAL:
        await slow_step(ctx.idempotency_key)
    return noise(RESULT_BYTES)


def reply(request: ModelRequest) -> object:
    messages = request.messages
    if messages[-1].content[0].tool_result.is_error and not JOURNAL:
        raise RuntimeError(f"the tool failed: {messages[-1]}")
    if request.replies < int(messages[0].content[0].text.partition(" ")[0]):
        return [noise(REPLY_BYTES), call("work")]
    return f"{len(messages) + 1} {noise(REPLY_BYTES)}"


async def slow_reply(request: ModelRequest) -> object:
    await slow_step()
    return reply(request)


@tool(approval=True)
async def stamp() -> float:
    return time.monotonic()


def report(request: ModelRequest) -> object:
    return request.messages[-1].content[0].tool_result.content[0].text if request.replies else call("stamp")


bench = Agent("bench", model=ScriptedModel(slow_reply if JOURNAL else reply), tools=[work])
parked = Agent("parked", model=ScriptedModel(report), tools=[stamp])


# A plain function would be sent to a thread.
async def model_step(history: list[dict[str, str]], rounds: int) -> dict[str, str]:
    return workload.model_step(history, rounds)


async def tool_step(call: str) -> dict[str, str]:
    return workload.tool_step(call)


@workflow
async def converse(ctx: WorkflowContext, text: str) -> int:
    history, rounds = [{"role": "user", "text": text}], int(text.partition(" ")[0])
    while True:
        history.append(await ctx.step("model", model_step, history, rounds))
        if not history[-1]["call"]:
            return len(history)
        history.append(await ctx.step("tool", tool_step, history[-1]["call"]))


@workflow
async def wave(ctx: WorkflowContext, size: int) -> int:
    return len(await ctx.wave("all", [ctx.task("bench", "0 ")] * size))
