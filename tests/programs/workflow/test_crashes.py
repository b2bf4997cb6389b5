import asyncio
import itertools

import pytest

from noeta_server import workflow
from tests.support.agents import crash
from tests.support.faults import Tripwire
from tests.support.workflows import Echo, records, tasks


@workflow
async def flow(ctx, text):
    first = await ctx.wave("first", tasks(ctx, text))
    await ctx.sleep(0)
    second = await ctx.wave(
        "second", [ctx.task("echo", f"{result.answer}!") for result in first], concurrency=1
    )
    return " ".join(result.answer for result in second)


@pytest.mark.long
async def test_a_run_killed_before_and_after_each_append_ends_the_same(client, host, monkeypatch):
    wire = Tripwire(monkeypatch)
    for point in itertools.count():
        echo = Echo()
        wire.arm(point)
        runner = await host(flow, echo.agent)
        running = asyncio.ensure_future(client.run("flow", "a b"))
        if tripped := await wire.trips_before(running):
            await crash(runner)
            runner = await host(flow, echo.agent)
        outcome = await running
        await crash(runner)
        assert outcome.answer == "A! B!", point
        assert records(await client.events(outcome.task_id), "stream_invalidated") == []
        children = await client.tasks(parent_id=outcome.task_id)
        assert len(children) == 4
        for child in children:
            log = await client.events(child.id)
            kinds = [recorded.event.WhichOneof("type") for recorded in log]
            assert kinds[kinds.index("model_replied") :] == ["model_replied", "task_ended"]
            assert echo.calls[child.title] <= kinds.count("model_called")
        if not tripped:
            break
    assert point > 20
