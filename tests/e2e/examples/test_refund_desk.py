"""examples/refund_desk, through a lost reply, a new prompt, a race and two kills."""

import asyncio
import json
import shutil
import signal
import sqlite3
import time
from contextlib import closing

import pytest

from noeta_client import AlreadyAnswered, Client, TaskEnded
from noeta_server.rpc.server import StoreSettings, serve_store
from tests.support.agents import until
from tests.support.logs import names
from tests.support.providers import Call, Think
from tests.support.servers.proxy import open_proxy
from tests.support.stores import Clock

DIES_AFTER_PAYING = """
import os, signal
import app
from app import desk, pay

def pay_and_die(*arguments):
    pay(*arguments)
    os.kill(os.getpid(), signal.SIGKILL)

app.pay = pay_and_die
"""


def clerk(received):
    first, *later = received.body["messages"]
    if later:
        return "Sorry." if later[-1]["content"][0].get("is_error") else "Refunded."
    order = first["content"][0]["text"].split()[-1]
    return [Think("It is faulty."), Call("refund", json.dumps({"order": order, "cents": 500}))]


async def open_two(tickets, client, cluster):
    async with open_proxy(cluster.address) as proxy, Client(proxy.address, token=cluster.token) as shop:
        proxy.lose_next_reply = True
        first = await tickets.open_ticket(shop, "1", "Refund A-1")
        assert proxy.seen["lost"] == 1
        assert await tickets.open_ticket(shop, "1", "Refund A-1") == first
        second = await tickets.open_ticket(shop, "2", "Refund B-2")
    assert len(await client.tasks()) == 2
    return [(await client.wait(task_id)).pending[0] for task_id in (first, second)]


async def race(client, address, request, decisions):
    """Each person answers at once, with their own token. Returns the one whose answer stands."""
    secrets = {name: (await client.create_token(name, "client")).secret for name in decisions}

    async def answer(name):
        async with Client(address, token=secrets[name]) as person:
            await person.answer(request.task_id, request.request_id, decisions[name])
            return name

    answers = await asyncio.gather(*map(answer, decisions), return_exceptions=True)
    [winner] = [each for each in answers if not isinstance(each, AlreadyAnswered)]
    assert winner in decisions
    return winner


async def race_until_allowed(tickets, client, address, request):
    """Either answer may win. A denial must pay nothing, and then the customer asks again."""
    for attempt in range(30):
        decisions = {f"lead-{attempt}": "allow", f"auditor-{attempt}": "deny"}
        winner = await race(client, address, request, decisions)
        if decisions[winner] == "allow":
            return request.task_id, winner
        await until(client, request.task_id, "TaskEnded")
        assert await tickets.decisions(client, request.task_id) == [(winner, False)]
        again = await tickets.open_ticket(client, f"1-{attempt}", "Refund A-1")
        [request] = (await client.wait(again)).pending
    raise AssertionError("the approval never won")


def ledger(folder):
    with closing(sqlite3.connect(folder / "ledger.db")) as db:
        return db.execute("SELECT order_id, cents FROM refunds").fetchall()


@pytest.mark.long
async def test_one_refund_is_paid_and_the_log_names_who_allowed_it(cluster, examples, load, provide):
    tickets, provider, folder = load("refund_desk/tickets.py"), provide(clerk), cluster.workspace
    shutil.copytree(examples / "refund_desk", folder, dirs_exist_ok=True)
    (folder / "dies.py").write_text(DIES_AFTER_PAYING)
    store = cluster.store()
    runner = cluster.runner("dies.py", env=provider.environment)
    async with Client(cluster.address, token=cluster.token) as client:
        raced, ignored = await open_two(tickets, client, cluster)

        old_prompt = (folder / "prompts/system.md").read_text().strip()
        (folder / "prompts/system.md").write_text("Be brief.")
        store.kill()
        # The store comes back in this process, where its clock can be moved.
        clock = Clock()
        clock.now = time.time()
        async with serve_store(StoreSettings(home=cluster.home, listen=cluster.address, clock=clock)):
            assert await client.pending() in ([raced, ignored], [ignored, raced])

            paid, approver = await race_until_allowed(tickets, client, cluster.address, raced)
            assert await asyncio.to_thread(runner.wait) == -signal.SIGKILL
            assert ledger(folder) == [("A-1", 500)]
            assert names(await client.events(paid))[-1] == "ToolStarted"

            await asyncio.to_thread(cluster.runner, "app.py", env=provider.environment)
            assert (await client.wait(paid)).answer == "Refunded."
            assert names(await client.events(paid)).count("ToolStarted") == 2
            assert await tickets.decisions(client, paid) == [(approver, True)]

            clock.now += tickets.DAY
            await until(client, ignored.task_id, "TaskEnded")
            assert (await client.wait(ignored.task_id)).answer == "Sorry."
            assert await tickets.decisions(client, ignored.task_id) == [("deadline", False)]
            with pytest.raises(TaskEnded):
                await client.answer(ignored.task_id, ignored.request_id, "allow")

            await client.wait(await tickets.open_ticket(client, "3", "Refund C-3"))
            prompts = [request.body["system"][0]["text"].strip() for request in provider.requests[-2:]]
            assert prompts == [old_prompt, "Be brief."]
    assert ledger(folder) == [("A-1", 500)]
    assert not provider.refusals
