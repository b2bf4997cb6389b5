"""Once a stop has committed, nothing starts under it, though the tasks in between have no runner."""

import asyncio

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, tool, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from tests.support.agents import crash, until
from tests.support.logs import names
from tests.support.stores import RunningClock
from tests.support.waiting import delegate

LEAVES = 3


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def store_settings(request):
    on_postgres = {"db_url": request.getfixturevalue("postgres_url")} if request.param == "postgres" else {}
    return {"clock": RunningClock(), **on_postgres}


class Leaves:
    """Each leaf's first model call waits for `go`, and then asks for a tool or fails for a passing cause."""

    def __init__(self):
        self.calls, self.tools = 0, 0
        self.all_called, self.go = asyncio.Event(), asyncio.Event()

        @tool
        async def work() -> str:
            self.tools += 1
            return "worked"

        self.agent = Agent("leaf", ScriptedModel(self._reply), tools=[work])

    async def _reply(self, request):
        number = self.calls = self.calls + 1
        if number == LEAVES:
            self.all_called.set()
        await self.go.wait()
        if number == 1:
            raise ModelError("overloaded", "transient")
        return call("work") if number <= LEAVES else "Done"


@workflow
async def middle(ctx, text):
    await ctx.wave("leaves", [ctx.task("leaf", str(n)) for n in range(LEAVES)], on_failure="collect")


@workflow
async def trigger(ctx, text):
    if await ctx.signal("end") == "failure":
        raise ValueError("broken")


@workflow
async def top(ctx, stop):
    tasks = [ctx.task("middle", "go"), ctx.task("trigger", "go")]
    wave = ctx.wave("both", tasks, quorum=1 if stop == "quorum" else None, deadline=3600)
    if stop == "end":
        waiting = asyncio.ensure_future(wave)
        await ctx.signal("end")
        return str(waiting.done())
    return str(await wave)


@pytest.mark.parametrize("stop", ["cancel", "turn", "quorum", "failure", "deadline", "end"])
async def test_nothing_starts_under_a_stop(client, host, store_settings, stop):
    leaves = Leaves()
    between = await host(middle)
    await host(
        top, trigger, leaves.agent, Agent("lead", ScriptedModel([delegate("middle")]), subagents=["middle"])
    )
    root = await client.create("lead" if stop == "turn" else "top", stop)
    await leaves.all_called.wait()
    children = {each.agent: each.id for each in await client.tasks(parent_id=root)}
    await until(client, children["middle"], "Waiting")
    await crash(between)

    if stop in ("cancel", "turn"):
        await client.cancel(root, turn_only=stop == "turn")
    else:
        if stop == "deadline":
            await until(client, root, "Waiting")
            store_settings["clock"].ahead = 3600
        else:
            await client.signal(root if stop == "end" else children["trigger"], "end", stop)
        await until(client, root, "TaskEnded" if stop == "end" else "workflow/wave_settled")
    leaves.go.set()

    ids = [each.id for each in await client.tasks(parent_id=children["middle"])]
    assert [(await client.wait(each)).status for each in ids] == ["cancelled"] * LEAVES
    assert (leaves.calls, leaves.tools) == (LEAVES, 0)
    for each in ids:
        log = names(await client.events(each))
        assert (log.count("ModelCalled"), log.count("ToolStarted")) == (1, 0)


async def test_a_run_cleans_up_with_a_task_that_a_second_cancel_spares(client, host):
    @workflow
    async def tidy(ctx, text):
        try:
            await ctx.wave("many", [ctx.task("idle", str(n)) for n in range(3)])
        finally:
            await ctx.task("sweeper", "Sweep")

    entered, go = asyncio.Event(), asyncio.Event()

    async def sweep(request):
        entered.set()
        await go.wait()
        return "Swept"

    async def idle(request):
        started.set()
        await asyncio.Event().wait()

    started = asyncio.Event()
    await host(tidy, Agent("idle", ScriptedModel(idle)), Agent("sweeper", ScriptedModel(sweep)))
    root = await client.create("tidy", "go")
    await started.wait()
    await client.cancel(root)
    await entered.wait()
    await client.cancel(root, reason="again")
    go.set()
    assert (await client.wait(root)).status == "cancelled"
    [sweeper] = await client.tasks(agent="sweeper")
    assert (sweeper.status, sweeper.answer) == (pb.TASK_STATUS_DONE, "Swept")
