"""Deploys and rollbacks with real runners, and what the operator sees of them."""

import asyncio

import pytest

from noeta_client import Client
from noeta_server import workflow
from tests.support.agents import crash, until
from tests.support.data import problems
from tests.support.stores import RunningClock
from tests.support.workflows import parked


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def store_settings(request):
    on_postgres = {"db_url": request.getfixturevalue("postgres_url")} if request.param == "postgres" else {}
    return {"clock": RunningClock(), **on_postgres}


def shop(version, cents, paid):
    def pay(cents):
        paid.append(cents)

    @workflow(version=version)
    async def shop(ctx):
        await ctx.step("pay", pay, cents)
        await ctx.signal("ship")
        return version

    return shop


async def until_unblocked(client, task_id):
    """A block that the store lifts writes no event, so this asks again and again."""
    while (await client.get(task_id)).HasField("blocked"):
        await asyncio.sleep(0)


async def test_a_bad_deploy_blocks_a_run_and_a_rollback_finishes_it(
    client, host, store_settings, noeta, server
):
    paid = []
    old = await host(shop("v1", 100, paid))
    task_id = await client.create("shop", "Go")
    await parked(client, task_id)
    await crash(old)
    store_settings["clock"].ahead = 60
    await host(shop("v2", 200, paid))
    await client.signal(task_id, "ship")
    assert (await client.wait(task_id)).blocked.version == "v2"
    assert "Versions that have blocked it: v2." in (await client.explain(task_id))[0].text

    assert await noeta("runners") == (0, "shop\tv1\t0\t1\t1\t\nshop\tv2\t1\t0\t0\t\n")
    token = (await client.create_token("viewer", "read")).secret
    async with Client(server.address, token=token) as viewer:
        listed = await viewer.versions()
    assert [(each.version, len(each.runner_ids), each.blocked_tasks) for each in listed] == [
        ("v1", 0, 1),
        ("v2", 1, 0),
    ]

    await host(shop("v1", 100, paid))
    await until_unblocked(client, task_id)
    assert ((await client.wait(task_id)).answer, paid) == ("v1", [100])
    assert await problems(client) == []


async def test_a_run_finishes_on_the_old_code_beside_a_version_that_would_block_it(client, host, tmp_path):
    paid = []
    old = await host(shop("v1", 100, paid))
    task_id = await client.create("shop", "Go")
    seq = await parked(client, task_id)
    # The store still counts the old runner as alive, as it would a busy one.
    await crash(old)
    await host(shop("v2", 200, paid), home=tmp_path / "another machine")
    await client.signal(task_id, "ship")
    waiting = asyncio.create_task(client.wait(task_id))
    assert (await until(client, task_id, "Waiting", after=seq)).event.waiting.blocked.version == "v2"
    assert "It cannot go to v2, which blocked it." in (await client.explain(task_id))[0].text
    await host(shop("v1", 100, paid))
    assert ((await waiting).answer, paid) == ("v1", [100])
