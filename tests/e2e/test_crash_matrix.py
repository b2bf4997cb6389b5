"""Each scenario is played once for every moment at which its runner can die, or a reply can be lost."""

import asyncio
import itertools

import pytest

from tests.support.agents import crash
from tests.support.data import problems
from tests.support.faults import LostReply, Tripwire
from tests.support.scenarios import SCENARIOS, World

long = pytest.mark.long
# The database, and the stride between the moments that are tried.
MATRIX = [("sqlite", 11), pytest.param("sqlite", 1, marks=long), pytest.param("postgres", 1, marks=long)]
pytestmark = [
    pytest.mark.parametrize("scenario", SCENARIOS),
    pytest.mark.parametrize(("database", "stride"), MATRIX),
]


@pytest.fixture
def store_settings(request, database):
    return {"db_url": request.getfixturevalue("postgres_url")} if database == "postgres" else {}


async def check(client, world, seen, expected, known, *, crashed):
    tasks = [task for task in await client.tasks(limit=None) if task.id not in known]
    known.update(task.id for task in tasks)
    assert sum(not task.parent_id and not task.continued_as for task in tasks) == 1
    assert set(world.unsafe.values()) <= {1}
    unknown = sum(task.unknown_outcomes for task in tasks)
    # These two workflows run two unsafe steps side by side, and one crash can cut both short.
    at_once = 2 if tasks[0].agent in ("busy", "tidy") else 1
    assert unknown <= at_once * crashed and (seen == expected or unknown)
    for task in tasks:
        log = [recorded.event for recorded in await client.events(task.id)]
        asked = sum(
            count for (id, purpose, _), count in world.asked.items() if (id, purpose) == (task.id, "turn")
        )
        # Every request was announced first, and only one that a crash cut short was made twice.
        attempts = [event.model_called.attempt for event in log if event.HasField("model_called")]
        assert asked <= len(attempts) + sum(event.extension_recorded.core.HasField("retry") for event in log)
        assert sum(attempt > 1 for attempt in attempts) <= crashed


async def test_the_runner_dies_before_and_after_every_append_and_effect(
    client, host, monkeypatch, scenario, stride
):
    wire, known = Tripwire(monkeypatch), set()
    for point in itertools.count(0, stride):
        wire.arm(point)
        world = World(wire.point)
        runner = await host(*world.agents, retry_delay_s=0.001)
        playing = asyncio.ensure_future(scenario(client, world))
        if tripped := await wire.trips_before(playing):
            await crash(runner)
            runner = await host(*world.agents, retry_delay_s=0.001)
        await check(client, world, await playing, SCENARIOS[scenario], known, crashed=tripped)
        await crash(runner)
        if not tripped:
            break
    assert point and await problems(client) == []


async def test_each_reply_is_lost_in_turn(client, host, monkeypatch, scenario, stride):
    # The reply to a runner's first call is lost too, and it must ask again however late that is.
    monkeypatch.setattr("noeta_server.runner.runner._FIRST_CONTACT_S", 600)
    replies, known = LostReply(monkeypatch), set()
    for number in itertools.count(0, stride):
        replies.arm(number)
        world = World()
        runner = await host(*world.agents, retry_delay_s=0.001)
        seen, lost = await scenario(client, world), replies.lost
        replies.arm(None)
        await check(client, world, seen, SCENARIOS[scenario], known, crashed=False)
        await crash(runner)
        if not lost:
            break
    assert number and await problems(client) == []
