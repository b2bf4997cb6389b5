"""Totals over time: each thing counts once, in the bucket in which it happened."""

import asyncio

import pytest
from sqlalchemy import text as sql

from noeta_client import v1 as pb
from noeta_server.kernel.task.events import core
from noeta_server.rpc.validation.archive_lines import read_lines
from noeta_server.store import Caller, open_store
from noeta_server.store.janitor import Janitor
from noeta_server.store.queries import backfill
from noeta_server.store.queries.activity import Query
from noeta_server.store.txn.parts import Parts
from noeta_server.store.txn.prices import Price, Prices
from tests.support.stores import CALLED, ME, User, Worker, child, ended, replied, say, turn_over

pytestmark = pytest.mark.long

START = 6_000_000
PRICES = Prices({"m": Price(input=1e6, output=2e6)})
FAILED = core(turn_failed=pb.TurnFailed(reason="llm_error"))
OF_CLAIMS = "claims", "wait_seconds", "max_wait_seconds"


@pytest.fixture
async def store(db_url, clock, monkeypatch):
    # A test counts the older tasks itself, at a moment that it chooses.
    monkeypatch.setattr(Janitor, "count_old_logs", lambda _: asyncio.sleep(0))
    clock.now = START
    async with open_store(db_url, clock=clock, lease_s=3600, prices=PRICES) as opened:
        yield opened


async def activity(store, by="", step=1, first=0, buckets=10, series=8, caller=ME):
    return await store.get_activity(caller, Query(START // 60 + first, step, buckets, by, series))


async def table(store, without=OF_CLAIMS, **query):
    """What is not zero, by series and then by minute. The series for the rest is named by their number."""

    def amounts(point):
        return {field.name: amount for field, amount in point.ListFields() if field.name not in without}

    return {
        series.other_values or series.value: {
            (point.at - START) // 60: found for point in series.points if (found := amounts(point.activity))
        }
        for series in (await activity(store, **query)).series
    }


async def execute(store, *statements):
    await store._writer.submit(lambda batch: [batch.db.execute(sql(each)) for each in statements])


async def a_days_work(store, clock):
    """Returns the last claim, which is still held, and the id of a tree that has ended."""
    worker, user = await Worker(store, agents=("desk", "billing")).start(), User(store)
    chat = await user.create(labels={"customer": "a"})
    clock.now += 4
    held = await worker.one()
    await held.append(CALLED)
    entry = held.entry(CALLED, results=[replied(output=1)])
    await held.send(entry)
    await held.send(entry)
    clock.now = START + 60
    await held.append(turn_over(), results=[replied(uncached=10)])

    # A wait that is logged again, and a turn that is stopped, are not turns that were done.
    clock.now = START + 120
    await user.post(chat, message=say("more"))
    clock.now += 30
    stopped = core(turn_stopped=pb.TurnStopped())
    turns = [turn_over(), CALLED, replied(), stopped, turn_over(), FAILED, turn_over()]
    await (await worker.one()).append(turn_over(), results=turns)

    clock.now = START + 180
    tree = await user.create(labels={"customer": "b"}, config={"one_shot": True})
    held = await worker.one()
    await held.append(CALLED, children=[child("kid", "billing")])
    kid = await worker.one()
    await kid.append(ended(pb.TASK_STATUS_FAILED), results=[CALLED, replied(output=100), FAILED])
    await held.append(results=[replied()])
    await held.go_on()
    await (await worker.one()).append(ended())

    clock.now = START + 240
    await user.create("again", history_from=chat)
    held = await worker.one()
    listed = {"output": 5, "listed_tokens": 5, "list_nano_usd": 500_000_000}
    aside = [core(spent=pb.Spent(model="free", usage=usage)) for usage in (listed, {"output": 7})]
    handed = core(handed_off={"agent": "billing"})
    await held.append(handed, results=[CALLED, *aside, replied(output=1000)])
    held = await worker.one()
    await held.append(CALLED, results=[CALLED, replied(uncached=3)])
    return held, tree


BY_AGENT = {
    "billing": {3: {"tasks_failed": 1, "tokens": 100, "priced_usd": 200}, 4: {"tokens": 3, "priced_usd": 3}},
    "desk": {
        0: {"tokens": 1, "priced_usd": 2},
        1: {"turns_done": 1, "tokens": 10, "priced_usd": 10},
        2: {"turns_failed": 1},
        3: {"tasks_done": 1},
        4: {"tokens": 1012, "priced_usd": 2000.5, "unpriced_tokens": 7},
    },
}


async def test_each_thing_counts_once_and_when_it_happened(store, clock):
    await a_days_work(store, clock)
    assert await table(store) == BY_AGENT
    assert await User(store).problems() == []

    total = (await activity(store)).total
    assert (total.claims, total.wait_seconds, total.max_wait_seconds) == (7, 34, 30)
    assert await table(store, first=1, step=2, buckets=1) == {
        "desk": {1: {"turns_done": 1, "turns_failed": 1, "tokens": 10, "priced_usd": 10}}
    }
    groups = (await store.sum_usage(ME, pb.SumUsageRequest(by="customer"))).groups
    series = (await activity(store, by="customer")).series
    assert [(each.value, each.total.tokens) for each in series] == [
        (each.value, each.tokens) for each in groups
    ]
    assert series[1].total.priced_usd == groups[1].usd and not groups[0].HasField("usd")
    assert list(await table(store, by="no.such/key")) == [""]
    assert await table(store, caller=Caller("admin", "other")) == {}


async def test_another_store_gives_the_same_totals(db_url, clock):
    clock.now = START
    async with open_store(db_url, clock=clock, lease_s=3600, prices=PRICES) as store:
        await a_days_work(store, clock)
        before = await activity(store, by="customer")
    async with open_store(db_url, clock=clock, lease_s=3600, prices=PRICES) as store:
        assert await activity(store, by="customer") == before


async def test_the_smaller_values_are_totalled_together(store, user, worker):
    for number in range(6):
        await user.create(labels={"customer": f'"é{number}'})
        ending = ended(pb.TASK_STATUS_FAILED if number == 0 else pb.TASK_STATUS_DONE)
        await (await worker.one()).append(ending, results=[CALLED, replied(output=number)])
    # These two are still running, and only one has a value that is new.
    for value in '"é1', "new":
        await user.create(labels={"customer": value})
        await (await worker.one()).append(CALLED, results=[CALLED, replied(output=10)])

    found = await table(store, by="customer", series=2, without=(*OF_CLAIMS, "priced_usd"))
    assert found == {
        '"é0': {0: {"tasks_failed": 1}},
        '"é5': {0: {"tasks_done": 1, "tokens": 5}},
        5: {0: {"tasks_done": 4, "tokens": 30}},
    }
    assert len(await table(store, by="customer", series=7)) == 7


async def test_a_lost_claim_keeps_its_tokens_and_absurd_figures_stop_at_a_cap(store, user, worker, clock):
    await user.create()
    held = await worker.one()
    await held.append(CALLED, results=[CALLED, replied(output=7)])
    await worker.start()
    assert (await activity(store)).total.tokens == 7

    most = replied(output=2**63, list_nano_usd=2**63)
    await (await worker.one()).append(ended(), results=[CALLED, most] * 3)
    assert (await activity(store)).total.tokens == 2**53
    assert await user.problems() == []


async def test_tallies_go_with_their_tree_and_come_back_with_it(store, clock, tmp_path, monkeypatch):
    _, tree = await a_days_work(store, clock)
    before = await table(store, by="customer")
    await store.export(ME, [tree], tmp_path / "export")
    submit, seen = Parts.submit, []

    async def submit_and_look(self, part):
        result = await submit(self, part)
        seen.append(await table(store, by="customer"))
        return result

    monkeypatch.setattr(Parts, "submit", submit_and_look)
    await store.delete_tree(ME, tree)
    assert await table(store, by="customer") == {"a": before["a"]}
    assert (await table(store))["billing"] == {4: BY_AGENT["billing"][4]}
    await store.import_lines(ME, read_lines(tmp_path / "export"), "", tmp_path)
    assert await table(store, by="customer") == before and await table(store) == BY_AGENT
    # No moment showed a part of the tree.
    assert all(each in (before, {"a": before["a"]}) for each in seen)
    assert await User(store).problems() == []


async def test_a_repair_restores_tallies_and_keeps_the_waits(store, clock):
    await a_days_work(store, clock)
    before, user = await activity(store), User(store)
    await execute(store, "UPDATE tallies SET output = output + 1, turns_failed = 0")
    assert {each.rule for each in await user.problems(repair=True)} == {"tallies_differ"}
    assert await activity(store) == before and await user.problems() == []


async def test_older_tasks_are_counted_while_they_go_on(store, clock, monkeypatch):
    held, _ = await a_days_work(store, clock)
    submit, looks = Parts.submit, []

    async def go_on_first(self, part):
        if getattr(part, "func", None) is backfill._store and not looks:
            looks.append(None)
            looks.append((await activity(store)).uncounted_tasks)
            await held.append(CALLED, results=[replied(uncached=2)])
        return await submit(self, part)

    monkeypatch.setattr(Parts, "submit", go_on_first)
    await execute(
        store,
        "DELETE FROM tallies",
        "UPDATE tasks SET counter = NULL",
        "INSERT INTO tally_queue SELECT key, namespace FROM tasks",
    )
    assert await User(store).problems() == []
    await backfill.catch_up(store._database, store._parts)
    await held.append(turn_over())

    billing = BY_AGENT["billing"] | {4: {"turns_done": 1, "tokens": 5, "priced_usd": 5}}
    assert await table(store) == BY_AGENT | {"billing": billing}
    assert looks[1] == 5 and (await activity(store)).uncounted_tasks == 0
    assert await User(store).problems() == []
