"""The runner dies before and after every append and every effect."""

import asyncio
import itertools

import pytest

from tests.support.agents import crash
from tests.support.data import problems
from tests.support.faults import Tripwire
from tests.support.frameworks import Shop

ANSWERS = ["1: saw 1; saw 2; paid 3", "2: paid 4"]


async def converse(client):
    task, answers = await client.create("desk"), []
    for order in ("look:1 look:2 | pay:3", "pay:4"):
        outcome = await client.ask(task, order)
        while outcome.pending:
            await client.answer(task, outcome.pending[0].request_id, "allow")
            outcome = await client.wait(task)
        answers.append(outcome.answer)
    return task, answers


@pytest.mark.parametrize("stride", [9, pytest.param(1, marks=pytest.mark.long)])
async def test_no_recorded_call_and_no_unsafe_tool_is_repeated(
    client, host, desk, provider, monkeypatch, stride
):
    wire = Tripwire(monkeypatch)
    for point in itertools.count(stride - 1, stride):
        wire.arm(point)
        provider.requests.clear()
        shop = Shop(wire.point)
        runner = await host(desk(shop.tools, read_only=["look"], approval=["pay"]))
        playing = asyncio.ensure_future(converse(client))
        if tripped := await wire.trips_before(playing):
            await crash(runner)
            runner = await host(desk(shop.tools, read_only=["look"], approval=["pay"]))
        task, answers = await playing
        await crash(runner)
        assert all(starts == 1 for (name, _), starts in shop.starts.items() if name == "pay")
        # A kill between a payment's intent and its result is the one case in which the model is told less.
        wrong = [answer for answer, right in zip(answers, ANSWERS, strict=True) if answer != right]
        assert len(wrong) == (await client.get(task)).unknown_outcomes <= tripped
        assert all("outcome is unknown" in answer for answer in wrong)
        log = [each.event for each in await client.events(task)]
        assert sum(event.HasField("model_replied") for event in log) == 5
        assert len(provider.requests) <= sum(event.HasField("model_called") for event in log) <= 5 + tripped
        if not tripped:
            break
    assert point > 20 and await problems(client) == []
