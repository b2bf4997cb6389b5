"""A waiting task is only rows in the database: it outlives every process, and costs none of them anything."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from tests.support.agents import results
from tests.support.logs import names
from tests.support.servers.processes import open_cluster
from tests.support.waiting import RED, Payments

APP = """
from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Questions

@tool(approval=True)
def pay(ctx: ToolContext) -> str:
    with open("payments", "a") as payments:
        print(ctx.task_id, file=payments)
    return "paid"

@tool
async def remind(ctx: ToolContext) -> str:
    ctx.set_timer("reminder", 2, "Wake up")
    return "set"

colour = {"id": "colour", "question": "Which?", "options": [{"label": "red"}]}
payer = Agent("payer", ScriptedModel([call("pay"), "Paid."]), tools=[pay])
asker = Agent("asker", ScriptedModel([call("ask_user", questions=[colour]), "Red."]), plugins=[Questions()])
sleeper = Agent("sleeper", ScriptedModel([call("remind"), "Set.", "Awake."]), tools=[remind])
script = [call("delegate", agent="payer", task="Pay"), "Done."]
parent = Agent("parent", ScriptedModel(script), subagents=[payer])
"""
WAITERS = 10_000


def first_wait(client, task_id):
    with closing(client.watch(task_id)) as log:
        return next(each.event.waiting for each in log if each.event.HasField("waiting"))


@pytest.mark.long
def test_every_kind_of_wait_survives_the_kill_of_every_process(tmp_path):
    with open_cluster(tmp_path) as cluster:
        (cluster.workspace / "app.py").write_text(APP)
        processes = [cluster.store(), cluster.runner("app.py")]
        client = cluster.client()
        tasks = [client.run(agent, "Go").task_id for agent in ("payer", "asker", "parent")]
        before = client.pending()
        tasks.append(client.create("sleeper", "Go", config={"one_shot": True}))
        waits = [first_wait(client, task_id) for task_id in tasks]
        for process in processes:
            process.kill()
        assert [wait.on for wait in waits[:3]] == [
            pb.WAIT_ON_APPROVAL,
            pb.WAIT_ON_QUESTION,
            pb.WAIT_ON_CHILDREN,
        ]
        assert waits[3].HasField("until")

        cluster.store()
        assert client.pending() == before
        approval, question, of_child = before
        client.answer(approval.task_id, approval.request_id, "allow")
        cluster.runner("app.py")
        client.answer(question.task_id, question.request_id, data=RED)
        client.answer(of_child.task_id, of_child.request_id, "allow")

        assert [client.wait(task_id).answer for task_id in tasks] == ["Paid.", "Red.", "Done.", "Awake."]
        paid = (cluster.workspace / "payments").read_text().split()
        assert sorted(paid) == sorted([approval.task_id, of_child.task_id])
        for task_id in tasks:
            log = client.events(task_id)
            assert names(log).count("ToolStarted") == 1 and not results(log)[0].result.is_error


# An idle runner's only write is its heartbeat, three times a lease.
@pytest.mark.parametrize("store_settings", [{"lease_s": 3600}])
@pytest.mark.long
async def test_ten_thousand_waiting_tasks_hold_no_claim_and_cause_no_write(server, client, host, home):
    runner = await host(Agent("a", ScriptedModel([call("pay", amount=1), "Paid."]), tools=[Payments().tool]))

    async def start(count):
        return [await client.create("a", "Pay", config={"approval_timeout": 3600}) for _ in range(count)]

    await asyncio.gather(*map(start, [WAITERS // 100] * 100))
    while newest := await client.tasks(statuses=["ready", "running"], limit=1):
        await client.wait(newest[0].id)
    requests = await client.pending()
    assert len(requests) == WAITERS
    # Each new task is indexed once, some time after its creation.
    await server._store.janitor.indexer.catch_up()

    with closing(sqlite3.connect(home / "noeta.db")) as db:
        # It changes whenever another connection commits.
        version = db.execute("PRAGMA data_version").fetchone()
        # This waits for nothing: it only has to span the store's own rounds.
        await asyncio.sleep(1.1)
        assert db.execute("PRAGMA data_version").fetchone() == version
        assert db.execute("SELECT count(*), count(runner_id) FROM tasks").fetchone() == (WAITERS, 0)
    assert runner.describe().claims == 0

    await client.answer(requests[0].task_id, requests[0].request_id, "allow")
    assert (await client.wait(requests[0].task_id)).answer == "Paid."
