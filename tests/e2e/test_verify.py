"""Logs are checked against their rules, rows against their logs, and lost rows are rebuilt."""

import asyncio
import json
import sqlite3
from contextlib import closing

import grpc
import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.kernel.task.check import check_log
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Questions
from tests.support.agents import Gate, reply, until
from tests.support.data import problems
from tests.support.servers.wire import Wire
from tests.support.stores import RunningClock
from tests.support.waiting import ASK, RED, Payments, asked, delegate, remind

pytestmark = pytest.mark.long

# What a task's log cannot say about its past claims.
OF_CLAIMS = {
    "epoch",
    "entry",
    "claim_number",
    "withheld",
    "agent_version",
    "pinned",
    "claim_version",
    "claim_pins",
}


@pytest.fixture
def store_settings():
    return {"clock": RunningClock()}


@pytest.fixture
def sql(home):
    with closing(sqlite3.connect(home / "noeta.db", isolation_level=None, check_same_thread=False)) as db:
        db.row_factory = sqlite3.Row

        def run(statement, *args):
            return asyncio.to_thread(lambda: [dict(row) for row in db.execute(statement, args)])

        yield run


@pytest.fixture
async def gate(client, host):
    gate = Gate()
    payer = Agent("payer", ScriptedModel([call("pay", amount=1), "Paid."]), tools=[Payments().tool])
    alarm = call("remind", seconds=3600, text="Wake up")
    await host(
        payer,
        Agent("talker", ScriptedModel(["One.", "Two."])),
        Agent("asker", ScriptedModel([ASK, "Red."]), plugins=[Questions()]),
        Agent("sleeper", ScriptedModel([alarm, "Set.", "Awake."]), tools=[remind]),
        Agent("parent", ScriptedModel([delegate("payer"), "Done."]), subagents=[payer]),
        Agent("holder", ScriptedModel([call("hold"), "Held."]), tools=[gate.tool]),
    )
    return gate


async def start(client, agent, **options):
    task_id = await client.create(agent, "Go", **options)
    await client.wait(task_id)
    return task_id


async def allow(client, task_id):
    [request] = await asked(client, task_id)
    await client.answer(request.task_id, request.request_id, "allow")
    return await client.wait(task_id)


async def rules(client, **options):
    return [(each.rule, each.repaired) for each in await problems(client, **options)]


async def projections(sql):
    tasks = await sql("SELECT * FROM tasks ORDER BY key")
    requests = await sql("SELECT * FROM requests ORDER BY task_key, request_id")
    return (
        [{name: value for name, value in row.items() if name not in OF_CLAIMS} for row in tasks],
        [row | {"key": None} for row in requests],
    )


async def lose_projections(sql):
    await sql("DELETE FROM tasks")
    await sql("DELETE FROM requests")


async def finished_work(client):
    await allow(client, await start(client, "parent", config={"one_shot": True}))
    expiring = await client.create("payer", "Go", config={"approval_timeout": 0.01, "one_shot": True})
    await until(client, expiring, "TaskEnded")
    cancelled = await start(client, "parent")
    [request] = await client.pending(cancelled)
    await client.wait(await client.fork(request.task_id))
    await client.cancel(cancelled)
    for task_id in (cancelled, request.task_id):
        await until(client, task_id, "TaskEnded")
    await client.wait(await client.fork(await start(client, "talker"), "More"))


async def test_lost_rows_are_rebuilt_equal_and_every_kind_of_wait_still_ends(
    client, gate, sql, store_settings
):
    await finished_work(client)
    agents = ("talker", "asker", "payer", "parent", "sleeper")
    talker, asker, payer, parent, sleeper = [await start(client, agent) for agent in agents]
    await until(client, parent, "Waiting")
    assert await problems(client) == []
    before = await projections(sql)

    await lose_projections(sql)
    found = await problems(client)
    assert sum(each.rule == "row_missing" for each in found) == len(before[0])
    assert await projections(sql) == ([], [])
    assert all(each.repaired for each in await problems(client, repair=True))

    assert await projections(sql) == before
    assert await problems(client) == []
    await client.send(talker, "Again")
    assert (await client.wait(talker)).answer == "Two."
    [question] = await asked(client, asker)
    await client.answer(asker, question.request_id, data=RED)
    assert (await client.wait(asker)).answer == "Red."
    assert [(await allow(client, each)).answer for each in (payer, parent)] == ["Paid.", "Done."]
    seq = (await client.get(sleeper)).last_seq
    store_settings["clock"].ahead = 3601
    assert "Awake." in (await until(client, sleeper, "Waiting", seq)).event.waiting.detail_json
    assert await problems(client) == []


def costing(*calls):
    response = reply("Done.", pb.STOP_REASON_TOOL_USE if calls else pb.STOP_REASON_END_TURN, output=100)
    response.message.content.extend(calls)
    return response


async def test_a_rebuilt_budget_counts_the_whole_tree_and_can_still_be_raised(client, host, sql):
    worker = Agent("worker", ScriptedModel([costing(call("absent"))] * 3))
    await host(Agent("boss", ScriptedModel([costing(delegate("worker")), costing()]), subagents=[worker]))
    boss = await start(client, "boss", config={"budget": {"tokens": 100}})
    await until(client, boss, "Waiting")
    await client.set_budget(boss, tokens=200)
    assert "200 of 200" in (await client.wait(boss)).over_budget
    while (await client.get(boss)).status != pb.TASK_STATUS_WAITING:
        assert await problems(client) == []
    before = await projections(sql)

    await lose_projections(sql)
    assert await rules(client, repair=True) == [("row_missing", True)] * 2

    assert await projections(sql) == before
    await client.set_budget(boss, tokens=300)
    assert "300 of 300" in (await client.wait(boss)).over_budget
    assert await problems(client) == []


async def test_a_busy_store_verifies_clean(client, gate):
    work = asyncio.gather(*(finished_work(client) for _ in range(4)))
    while not work.done():
        assert await problems(client, repair=True) == []
    await work


async def test_a_long_log_and_inbox_are_read_in_steps(client, gate, sql):
    task_id = await client.create("holder", "Go", queue="unserved")
    await asyncio.gather(*(client.signal(task_id, "tick") for _ in range(300)))
    talker = await start(client, "talker")
    for _ in range(3):
        await client.signal(talker, "large", "x" * 700_000)
        await client.wait(talker)
    await sql("DELETE FROM tasks")
    assert await rules(client, repair=True) == [("row_missing", True)] * 2
    assert (await client.get(task_id)).unread == 301
    assert (await client.get(talker)).last_seq == (await sql("SELECT max(last_seq) n FROM events"))[0]["n"]


async def test_a_repair_fences_out_a_holder_that_has_not_written_yet(server, client, sql):
    runner = pb.RunnerIdentity(id="r", incarnation=1)
    async with grpc.aio.insecure_channel(server.address) as channel:
        wire = Wire(channel, server.token)
        hosts = pb.RegisterRequest(runner=runner, agents=[pb.AgentInfo(name="a")], queues=["default"])
        await wire.claims.Register(hosts)
        task_id, epochs = await client.create("a", "Go"), []
        for number in (1, 2, 3):
            await sql("DELETE FROM tasks")
            await problems(client, repair=True)
            claim = pb.ClaimRequest(runner=runner, number=number, max_tasks=1)
            epochs.append((await wire.claims.Claim(claim)).tasks[0].epoch)
        entries = [
            pb.AppendEntry(task_id=task_id, epoch=epoch, number=1, after_seq=1, intent=[CALLED])
            for epoch in epochs
        ]
        results = [
            (await wire.claims.Append(pb.AppendRequest(entries=[each]))).results[0] for each in entries
        ]
    assert epochs == sorted(set(epochs))
    assert [result.held for result in results] == [False, False, True]


async def test_a_repair_of_a_summary_leaves_a_running_tool_its_claim(client, gate, sql):
    task_id = await client.create("holder", "Go")
    await gate.entered.wait()
    await sql("UPDATE tasks SET title = NULL")
    assert await rules(client, repair=True) == [("row_differs", True)]
    gate.open()
    assert (await client.wait(task_id)).answer == "Held."
    assert await sql("SELECT epoch FROM tasks") == [{"epoch": 1}]


async def test_a_log_without_a_row_keeps_its_key_and_its_id(client, gate, sql):
    first = await start(client, "talker", dedupe_key="once")
    await lose_projections(sql)
    second = await start(client, "talker")
    with pytest.raises(errors.UnreadableLog, match="verify --repair"):
        await client.create("talker", "Go", dedupe_key="once")
    assert [each.task_id for each in await problems(client, repair=True)] == [first]
    assert await client.create("talker", "Go", dedupe_key="once") == first
    with pytest.raises(errors.DedupeConflict):
        await client.create("talker", "Other", dedupe_key="once")
    assert [task.id for task in await client.tasks()] == [second, first]


async def test_a_parent_hears_of_a_child_that_ended_while_its_row_was_lost(client, gate, sql):
    parent = await start(client, "parent")
    await until(client, parent, "Waiting")
    [request] = await client.pending()
    await sql("DELETE FROM tasks WHERE id = ?", parent)
    await allow(client, request.task_id)
    assert await rules(client, repair=True) == [("row_missing", True), ("post_missing", True)]
    assert (await client.wait(parent)).answer == "Done."


async def test_a_child_is_cancelled_if_its_parent_ended_while_its_row_was_lost(client, gate, sql):
    parent = await start(client, "parent")
    [request] = await client.pending()
    await sql("DELETE FROM tasks WHERE id = ?", request.task_id)
    await client.cancel(parent)
    await until(client, parent, "TaskEnded")
    assert await rules(client, repair=True) == [("row_missing", True), ("post_missing", True)]
    assert (await client.wait(request.task_id)).status == "cancelled"


@pytest.mark.parametrize(
    ("damage", "rule", "words"),
    [
        ("UPDATE tasks SET status = 4", "row_differs", "status is 4, not 3"),
        ("UPDATE tasks SET agent = 'other'", "row_differs", "agent is 'other', not 'payer'"),
        ("UPDATE tasks SET last_seq = 2", "row_differs", "last_seq is 2"),
        ("UPDATE tasks SET epoch = 0", "row_differs", "epoch is 0"),
        ("UPDATE tasks SET spawns = 7", "row_differs", "spawns is 7, not 0"),
        ("UPDATE tasks SET wake_at = 5e9", "row_differs", "wake_at is 5000000000.0, not None"),
        ("UPDATE requests SET payload = NULL", "requests_differ", "not as the log leaves them"),
        ("UPDATE requests SET request_id = x'7a'", "requests_differ", "'z'"),
    ],
)
async def test_a_wrong_row_is_named_and_repaired(client, gate, sql, damage, rule, words):
    task_id = await start(client, "payer")
    before = await projections(sql)
    await sql(damage)
    [problem] = await problems(client, task_id)
    assert (problem.rule, problem.repaired) == (rule, False) and words in problem.detail
    assert await rules(client, repair=True) == [(rule, True)]
    assert await projections(sql) == before


@pytest.mark.parametrize(
    ("damage", "rule"),
    [
        ("DELETE FROM events WHERE last_seq = 1", "gap"),
        ("DELETE FROM events", "no_log"),
        ("DELETE FROM events WHERE last_seq > 1", "inbox_lost"),
        ("UPDATE events SET payload = x'ff' WHERE last_seq = 1", "unreadable"),
        ("UPDATE events SET epoch = 0 WHERE last_seq = (SELECT max(last_seq) FROM events)", "epoch_order"),
        ("DELETE FROM origins", "origin_missing"),
    ],
)
async def test_a_damaged_log_is_named_and_nothing_is_changed(client, gate, sql, damage, rule):
    await start(client, "payer")
    before = await projections(sql)
    await sql(damage)
    assert (rule, False) in await rules(client, repair=True)
    assert await projections(sql) == before


async def test_an_unknown_task_is_refused(client):
    with pytest.raises(errors.TaskNotFound):
        await problems(client, "nobody")


def replied(*call_ids):
    content = [{"tool_use": {"id": each}} for each in call_ids]
    return pb.Event(model_replied={"response": {"message": {"content": content}}})


def taken(*seqs):
    return pb.Event(input_taken={"items": [{"seq": seq} for seq in seqs], "through": seqs[-1]})


CREATED, FORKED = pb.Event(task_created={}), pb.Event(task_created={"history_from": "source"})
CALLED, ENDED = pb.Event(model_called={}), pb.Event(task_ended={})
STARTED = pb.Event(tool_started={"call": {"id": "a"}})
FINISHED = pb.Event(tool_finished={"result": {"call_id": "a"}})
OPEN = [CREATED, CALLED, replied("a")]


@pytest.mark.parametrize(
    ("log", "rule"),
    [
        ([CALLED], "created_first"),
        ([CREATED, CREATED], "created_first"),
        ([CREATED, ENDED, CALLED], "after_end"),
        ([CREATED, taken(2)], "inbox_order"),
        ([CREATED, taken(1, 2), taken(2)], "inbox_order"),
        ([CREATED, CALLED, replied(), replied()], "reply_without_call"),
        ([*OPEN, CALLED, replied()], "missing_result"),
        ([*OPEN, ENDED], "missing_result"),
        ([*OPEN, STARTED, STARTED, FINISHED, FINISHED], "second_result"),
        ([*OPEN, FINISHED, STARTED], "start_after_result"),
        ([*OPEN, FINISHED, CALLED, replied("a")], "call_id_reused"),
        ([CREATED, FINISHED], "unknown_call"),
        ([FORKED, FINISHED, FINISHED], "second_result"),
        ([FORKED, CALLED, replied(), STARTED], "unknown_call"),
        ([CREATED, pb.Event()], "unknown_event"),
    ],
)
def test_the_event_that_breaks_a_rule_is_named(log, rule):
    found = check_log(pb.Recorded(seq=seq, event=event) for seq, event in enumerate(log, 1))
    assert [(each.seq, each.rule) for each in found] == [(len(log), rule)]


async def test_the_command_fails_until_the_rows_are_repaired(server, client, gate, sql, cluster):
    task_id = await start(client, "talker")
    await sql("DELETE FROM tasks")

    def verify(*args):
        return asyncio.to_thread(
            cluster.run, "verify", *args, "--store", server.address, "--token", server.token
        )

    broken = await verify("--json")
    assert broken.returncode == 1 and "--repair" in broken.stderr
    assert json.loads(broken.stdout)["rule"] == "row_missing"
    repaired = await verify(task_id, "--repair")
    assert repaired.returncode == 0
    assert repaired.stdout == f"{task_id}: row_missing: the task has a log, but no row (repaired)\n"
    clean = await verify()
    assert (clean.returncode, clean.stdout) == (0, "") and "tasks: 1," in clean.stderr
