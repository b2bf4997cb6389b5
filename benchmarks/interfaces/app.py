"""The benchmark's agents, and some that stop after a given number of steps, each in its own way."""

import asyncio

from benchmarks.noeta_app import bench, parked, reply, tool_step, wave, work
from noeta_server import Agent, TaskView, WorkflowContext, workflow
from noeta_server.models import ScriptedModel
from noeta_server.plugins import Plugin, Record

__all__ = ["bench", "blocking", "failing", "parked", "timing_out", "waiting", "wave"]


async def _take_steps(ctx: WorkflowContext, steps: int) -> None:
    await asyncio.gather(*(ctx.step("work", tool_step, str(number)) for number in range(steps)))


async def _refuse() -> None:
    raise ValueError("The card was declined")


@workflow
async def failing(ctx: WorkflowContext, steps: int) -> None:
    await _take_steps(ctx, steps)
    await ctx.step("charge", _refuse)


@workflow
async def timing_out(ctx: WorkflowContext, steps: int) -> None:
    await _take_steps(ctx, steps)
    await ctx.step("charge", asyncio.sleep, 60, timeout=0.001)


@workflow
async def waiting(ctx: WorkflowContext, steps: int) -> None:
    await _take_steps(ctx, steps)
    await ctx.approval("Go on?")


class _Countdown(Plugin):
    """Raises, and so blocks its task, after as many tool calls as the task's context says."""

    name = "countdown"

    def initial(self) -> int:
        return 0

    def after_tool(self, view: TaskView, call: object, output: object) -> None:
        view.record("called", {"last": view.state + 1 >= view.context["rounds"]})

    def reduce(self, state: int, record: Record) -> int:
        if record.data["last"]:
            raise ValueError("The count has run out")
        return state + 1


blocking = Agent("blocking", model=ScriptedModel(reply), tools=[work], plugins=[_Countdown()])
