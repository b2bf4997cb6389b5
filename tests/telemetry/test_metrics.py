import asyncio
import time

import pytest

from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.startup import StartupError
from noeta_server.telemetry.metrics import serve_metrics
from tests.support.agents import Gate, reply
from tests.support.servers.scraping import scrape

HOUR = 3600


@pytest.fixture
def address():
    with serve_metrics("127.0.0.1:0") as served:
        yield served


@pytest.fixture
def skipped():
    """Seconds that the store's clock has jumped."""
    return []


@pytest.fixture
def store_settings(address, skipped):
    # No renewal falls within a test, where it could save a lease that has just been made to run out.
    return {"clock": lambda: time.time() + sum(skipped), "lease_s": HOUR}


async def test_a_queue_ages_until_a_runner_takes_it(address, skipped, client, host):
    agent = Agent("desk", ScriptedModel([reply("Hello.", uncached=3, output=4)]))
    await host(agent)
    task_id = await client.create("desk", "Hi", queue="night")
    skipped.append(120)
    waiting = await asyncio.to_thread(scrape, address)
    assert waiting["noeta_queue_tasks", "night"] == 1 and waiting["noeta_queue_age_seconds", "night"] >= 120

    await host(agent, queues=("night",))
    await client.wait(task_id)
    done = await asyncio.to_thread(scrape, address)
    assert done["noeta_queue_tasks", "night"] == done["noeta_queue_age_seconds", "night"] == 0
    assert (done["noeta_claims_total", "night"], done["noeta_lease_takeovers_total", "night"]) == (1, 0)
    assert done["noeta_queue_wait_seconds_sum", "night"] >= 120
    assert [done["noeta_tokens_total", agent.model.name, kind] for kind in ("uncached", "output")] == [3, 4]
    assert done["noeta_commit_tasks_sum",] >= done["noeta_commit_seconds_count",] >= 4


async def test_a_lost_lease_is_counted_on_both_sides(address, skipped, client, host):
    gate = Gate()
    agent = Agent("desk", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool])
    first = await host(agent, concurrency=1)
    task_id = await client.create("desk", "Hi")
    await gate.entered.wait()
    assert (await asyncio.to_thread(scrape, address))["noeta_claims_held",] == 1
    await host(agent)
    skipped.append(2 * HOUR)
    assert (await client.wait(task_id)).answer == "Done."
    gate.open()
    first.drain()
    await first.wait()
    after = await asyncio.to_thread(scrape, address)
    assert after["noeta_lease_takeovers_total", "default"] == after["noeta_lease_losses_total",] == 1


async def test_callers_cannot_make_series_without_end(address, client, host):
    await host(Agent("desk", ScriptedModel([])))
    await asyncio.gather(*(client.create("desk", "Hi", queue=f"q{n}") for n in range(80)))
    samples = await asyncio.to_thread(scrape, address)
    queues = {key[1]: value for key, value in samples.items() if key[0] == "noeta_queue_tasks"}
    assert len(queues) == 51 and sum(queues.values()) == 80 and queues["_other"] == 31


def test_an_unusable_address_is_named(address):
    for listen, words in ((address, "another address with --metrics"), ("9470", "give HOST:PORT")):
        with pytest.raises(StartupError, match=words), serve_metrics(listen):
            pass
