"""A query inside a write transaction sees what the transaction has done, though its writes are buffered."""

import asyncio

import pytest
from sqlalchemy import delete, exists, func, select, text, update

from noeta_client import v1 as pb
from noeta_server.store.db.scratch import scratch_database
from noeta_server.store.db.statements import Lookup, Statement, arg, insert_into
from noeta_server.store.db.tables import agents, runners, tasks
from noeta_server.store.txn.batch import scratch_batch
from noeta_server.store.txn.rows import TaskRow
from noeta_server.store.txn.write_buffer import WriteBuffer
from tests.support.stores import child, ended

ADD_AGENT = insert_into(agents)
OTHER = tasks.alias()
# Each finds one row, but only if it sees the batch's agent or the change to its task.
QUERIES = {
    "table": select(agents.c.name),
    "count": select(func.count()).select_from(agents).having(func.count() > 0),
    "join": select(tasks.c.id).join_from(tasks, agents, agents.c.name == tasks.c.agent),
    "subquery": select(tasks.c.id).where(exists().where(agents.c.name == tasks.c.agent)),
    "union": select(runners.c.id).union_all(select(agents.c.name)),
    "cte": select(select(agents).cte().c.name),
    "changed column": select(tasks.c.id).where(tasks.c.epoch == 7),
    "alias": select(OTHER.c.id).where(OTHER.c.epoch == 7),
    "text": text("SELECT id FROM tasks, agents WHERE epoch = 7"),
}


@pytest.fixture
def batch():
    """It has changed a stored task and added an agent, and has written neither."""
    with scratch_database() as db:
        batch = scratch_batch(db)
        batch.tasks.add(task := TaskRow(1, "default", "t", "desk", "default", False, 0.0))
        batch.db.flush()
        task.epoch = 7
        batch.db.defer(ADD_AGENT, ("default", "desk", b""))
        yield batch


@pytest.mark.parametrize("query", QUERIES.values(), ids=QUERIES)
@pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "raw"])
def test_a_query_sees_earlier_writes(batch, query, compiled):
    assert len(Statement(query).rows(batch.db) if compiled else batch.db.execute(query).all()) == 1


@pytest.mark.parametrize("table", [tasks, OTHER], ids=["table", "alias"])
def test_whole_rows_are_up_to_date(batch, table):
    assert batch.db.execute(select(table)).one().epoch == 7


def test_lookups_and_plain_sql_see_earlier_writes(batch):
    named = Lookup(lambda names: select(agents.c.name).where(agents.c.name.in_(names)))
    assert list(named.rows(batch.db, ["desk"])) == [("desk",)]
    assert batch.db.exec_driver_sql("SELECT epoch FROM tasks").scalar() == 7


def test_an_immediate_write_comes_after_earlier_ones(batch):
    assert batch.db.execute(delete(agents)).rowcount == 1
    batch.db.execute(update(tasks).values(epoch=8))
    batch.db.flush()
    assert batch.db.scalar(select(tasks.c.epoch)) == 8


def test_a_deferred_write_that_reads_another_table_sees_it_as_it_was(batch):
    served = exists().where(tasks.c.agent == agents.c.name, tasks.c.epoch == arg(0))
    batch.db.defer(Statement(delete(agents).where(served)), (7,))
    batch.tasks.get("default", "t").epoch = 8
    batch.db.flush()
    assert batch.db.scalar(select(agents.c.name)) is None


async def test_a_large_transaction_compares_its_rows_only_a_few_times(user, worker, monkeypatch):
    """Each comparison takes time in proportion to the rows, so one for each operation would be quadratic."""
    source = await user.create(None)
    await asyncio.gather(*(user.create() for _ in range(40)))
    held, compare, comparisons = await worker.claim(), WriteBuffer._update_tasks, []
    monkeypatch.setattr(WriteBuffer, "_update_tasks", lambda self: comparisons.append(compare(self)))

    await asyncio.gather(*(user.create(history_from=source) for _ in held))
    await asyncio.gather(*(each.append(children=[child(f"{each.id}-c")]) for each in held))
    await asyncio.gather(*(each.append(ended()) for each in held))

    assert (await user.get(held[-1].id)).status == pb.TASK_STATUS_DONE
    assert 3 <= len(comparisons) < 10
