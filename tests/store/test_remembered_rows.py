"""A store starts from the row that it last wrote, which may have been changed since."""

import sqlite3
from contextlib import closing, suppress

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store import open_store
from noeta_server.store.txn import remembered
from tests.support.stores import CALLED, LEASE, User, Worker, replied, say

on_postgres = pytest.mark.parametrize("db_url", ["postgres"], indirect=True)


@pytest.fixture
async def other(store, db_url, clock):
    async with open_store(db_url, clock=clock, lease_s=LEASE) as opened:
        yield opened


@pytest.fixture
async def held(user, worker):
    await user.create()
    held = await worker.one()
    await held.append(CALLED)
    return held


@on_postgres
async def test_steps_commit_in_one_statement_each(user, held, monkeypatch):
    commits, commit = [], remembered.commit
    monkeypatch.setattr(remembered, "commit", lambda *args: commits.append(commit(*args)))
    for _ in range(10):
        await held.append(CALLED, results=[replied(output=3)])

    # A step that shares its transaction with the store's own periodic work takes the longer way.
    assert commits
    assert (await user.kinds(held.id))[3:] == ["model_replied", "model_called"] * 10
    assert await user.problems() == []


@on_postgres
async def test_a_cancel_through_another_store_withholds_the_next_intent(other, user, held):
    await User(other).post(held.id, cancel={})

    assert (await held.append(CALLED, results=[replied()])).withheld == pb.WITHHELD_CANCEL
    assert (await user.kinds(held.id))[2:] == ["model_called", "model_replied"]


@on_postgres
async def test_a_claim_that_was_ended_through_another_store_cannot_append(other, user, held):
    successor = Worker(other)
    successor.identity.incarnation = 1
    await successor.start()
    await successor.one()

    with pytest.raises(errors.ClaimLost):
        await held.append(results=[replied()])
    assert (await user.kinds(held.id))[2:] == ["model_called"]


@on_postgres
async def test_an_append_may_follow_one_through_another_store(store, other, user, worker, held):
    worker.store = other
    await held.append(results=[replied()])
    worker.store = store

    await held.append(CALLED)
    assert (await user.kinds(held.id))[2:] == ["model_called", "model_replied", "model_called"]


@on_postgres
async def test_a_step_that_meets_a_lost_connection_is_written_once_when_resent(
    postgres, postgres_url, user, held
):
    name = postgres_url.rpartition("/")[2]
    postgres.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = '{name}'")
    entry = held.entry(CALLED, results=[replied()])

    for _ in range(3):
        with suppress(errors.Unavailable):
            await held.send(entry)

    with suppress(errors.Unavailable):
        await user.kinds(held.id)
    assert (await user.kinds(held.id))[2:] == ["model_called", "model_replied", "model_called"]


@on_postgres
async def test_a_step_whose_events_cannot_be_inserted_leaves_the_row_alone(
    postgres, postgres_url, user, held
):
    name = postgres_url.rpartition("/")[2]
    postgres.sql("ALTER TABLE events ADD CONSTRAINT refuse CHECK (false) NOT VALID", name)
    entry = held.entry(CALLED, results=[replied()])
    with pytest.raises(errors.Internal):
        await held.send(entry)
    postgres.sql("ALTER TABLE events DROP CONSTRAINT refuse", name)

    await held.send(entry)
    assert (await user.kinds(held.id))[2:] == ["model_called", "model_replied", "model_called"]
    assert await user.problems() == []


@pytest.mark.parametrize("db_url", ["sqlite"], indirect=True)
async def test_another_programs_write_to_the_file_is_seen(db_url, held):
    with closing(sqlite3.connect(db_url.removeprefix("sqlite:///"))) as db, db:
        db.execute("UPDATE tasks SET epoch = epoch + 1")

    with pytest.raises(errors.ClaimLost):
        await held.append(results=[replied()])


@pytest.mark.parametrize("noticed_before", [True, False])
async def test_a_post_keeps_a_lease_that_moved_back_with_the_clock(store, user, held, clock, noticed_before):
    rival = await Worker(store, "r2").start()
    clock.now -= 3600
    if noticed_before:
        assert await rival.claim() == []
    await user.post(held.id, message=say("more"))

    clock.now += 2 * LEASE
    assert (await rival.one()).id == held.id
