"""Looking again at the tasks that some version has blocked, whenever runners come or go.

A blocked task is made ready if a live runner may now take it. One that was passed on to a version that has
since gone is blocked again, so that somebody hears of it.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store.db.database import Database
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import tasks
from noeta_server.store.db.visibility import NOT_YET
from noeta_server.store.tasks import blocks
from noeta_server.store.tasks.placement import eligibility, lifecycle, suspects
from noeta_server.store.tasks.placement.eligibility import Fleet, read_fleet
from noeta_server.store.tasks.records import pages
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS, Parts
from noeta_server.store.txn.rows import TaskRow
from noeta_server.store.txn.writer import Writer

_WAS_BLOCKED = tasks.c.blocked_by.is_not(None)
_NEXT_NAMESPACE = Statement(
    select(func.min(tasks.c.namespace)).where(tasks.c.namespace > arg(0), _WAS_BLOCKED)
)
_PAGE = Statement(
    select(tasks)
    .where(tasks.c.namespace == arg(0), tasks.c.key > arg(1), _WAS_BLOCKED)
    .order_by(tasks.c.key)
    .limit(PART_TASKS)
)
# Some tasks become movable while the runners stay the same, such as those that an import brings. So the
# search is also repeated after this many leases.
_REPEAT_LEASES = 6


class _Search(NamedTuple):
    """The runners that the last search of a namespace saw, and when it began."""

    runners: object
    at: float


class Rerouter:
    def __init__(self, database: Database, writer: Writer, parts: Parts) -> None:
        self._read, self._writer, self._parts = database.read, writer, parts
        self._searches: dict[str, _Search] = {}

    async def run(self) -> None:
        """Search each namespace whose runners have changed, and move its tasks a part at a time."""
        now, repeat_s = self._writer.clock(), _REPEAT_LEASES * self._writer.settings.lease_s
        searches = {}
        for namespace, runners in (await self._read(self._runners_by_namespace)).items():
            last = self._searches.get(namespace)
            if last is None or last.runners != runners or abs(now - last.at) >= repeat_s:
                await self._search(namespace)
                last = _Search(runners, now)
            searches[namespace] = last
        self._searches = searches

    def _runners_by_namespace(self, db: Connection) -> dict[str, object]:
        found: dict[str, object] = {}
        namespace = ""
        while (namespace := _NEXT_NAMESPACE.first(db, namespace)[0]) is not None:
            found[namespace] = read_fleet(db, namespace, self._writer).state()
        return found

    async def _search(self, namespace: str) -> None:
        after: int | None = 0
        while after is not None:
            ids, after = await self._read(self._movable, namespace, after)
            if ids:
                await self._parts.submit(partial(move, namespace=namespace, ids=ids))

    def _movable(self, db: Connection, namespace: str, after: int) -> tuple[list[str], int | None]:
        """Return the ids of the next few tasks that need a move, and the key to go on from."""
        page = [TaskRow(*row) for row in _PAGE.rows(db, namespace, after)]
        fleet = read_fleet(db, namespace, self._writer)
        ids = [task.id for task in page if _needs_move(fleet, task)]
        return ids, page[-1].key if len(page) == PART_TASKS else None


def _needs_move(fleet: Fleet, task: TaskRow) -> bool:
    if task.blocked:
        return bool(fleet.takers(task))
    return task.blocked_by is not None and fleet.is_stranded(task)


def move(batch: Batch, namespace: str, ids: Sequence[str]) -> None:
    batch.tasks.load(namespace, ids)
    for task_id in ids:
        task = batch.tasks.find(namespace, task_id)
        if task is None or task.review_at == NOT_YET or lifecycle.is_leased(batch, task):
            continue
        if _needs_move(eligibility.fleet_of(batch, namespace), task):
            (blocks.try_again if task.blocked else _block_again)(batch, task)


def _block_again(batch: Batch, task: TaskRow) -> None:
    if task.runner_id is not None:
        lifecycle.void_claim(batch, task)
    if task.takeovers >= suspects.FATAL:
        # Its review is due, and will block it in the name of the version that it has just killed.
        return
    last = pb.Event()
    with suppress(UnreadableLog):
        last = pages.read_events(batch.db, task, task.last_seq - 1).events[0].event
    if last.waiting.HasField("blocked") and not task.cancelled:
        lifecycle.block(batch, task, last.waiting.blocked)
    else:
        # The block in the log is out of date, so the versions that blocked the task get to decide again.
        task.blocked_by, task.lane = None, ""
