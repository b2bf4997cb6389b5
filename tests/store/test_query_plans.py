"""PostgreSQL plans a prepared statement while its tables are small, and keeps that plan as they grow."""

import asyncio

from noeta_server.store import open_store
from tests.support.stores import CALLED, User, Worker, turn_over

WAVES, TASKS = 12, 100
READ = """
SELECT sum(pg_stat_get_tuples_returned(oid)) FROM pg_class
WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'i')
"""
OTHERS = (
    "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
)


async def test_a_new_database_reads_no_more_for_each_task_as_it_fills(postgres):
    name = postgres.new_database()
    async with open_store(postgres.url(name)) as store:
        worker, user = await Worker(store).start(), User(store)
        for _ in range(WAVES):
            await asyncio.gather(*(user.create() for _ in range(TASKS)))
            held = await worker.claim(TASKS)
            for event in *[CALLED] * 5, turn_over():
                results = await worker.send(*(each.entry(event) for each in held))
                for each, result in zip(held, results, strict=True):
                    each.seq, each.unread = result.last_seq, []
    # A connection reports its counts as it ends.
    while postgres.sql(OTHERS, name) != "0":
        pass

    # About 32 are needed. Scanning the namespace for each batch reads twice that, and more with each wave.
    assert TASKS * WAVES < int(postgres.sql(READ, name)) < 48 * TASKS * WAVES
