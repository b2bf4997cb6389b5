"""Where a task's time went. The folds of recent requests are kept, so that asking again reads only news."""

import asyncio
from collections import OrderedDict
from dataclasses import dataclass, field

from noeta_client import v1 as pb
from noeta_server.kernel.timeline.fold import Claim, Timeline
from noeta_server.store.db.database import Database
from noeta_server.store.db.tables import HELD_BACK
from noeta_server.store.tasks.records import pages, transitions
from noeta_server.store.txn.rows import TaskRow, read_task
from noeta_server.store.txn.writer import Writer

# The fold runs on the store's event loop, where a page of this size takes a few milliseconds.
_PAGE_BYTES = 128 * 1024
_MOST_TASKS = 256
# These take about 25 MB.
_MOST_SPANS = 100_000


@dataclass
class _Kept:
    timeline: Timeline = field(default_factory=Timeline)
    reading: asyncio.Lock = field(default_factory=asyncio.Lock)


class Timelines:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._read, self._writer = database.read, writer
        # The one that was asked for last is at the end.
        self._kept: OrderedDict[tuple[int, float], _Kept] = OrderedDict()

    async def get(self, namespace: str, request: pb.GetTimelineRequest) -> pb.GetTimelineResponse:
        task = await self._read(read_task, namespace, request.task_id)
        kept = self._keep(log_id := _log_id(task))
        while True:
            async with kept.reading:
                timeline = kept.timeline
                task, page, _ = await self._read(
                    pages.read_page, namespace, task.id, timeline.seq, None, "", _PAGE_BYTES
                )
                if _log_id(task) != log_id or task.last_seq < timeline.seq:
                    # The id now names another log, or the database has lost the end of this one.
                    self._kept.pop(log_id, None)
                    kept = self._keep(log_id := _log_id(task))
                    continue
                timeline.feed(page.events)
                if timeline.seq == task.last_seq:
                    now = self._writer.clock()
                    return timeline.report(
                        now,
                        _since_last_event(task, timeline, now, self._writer.settings.lease_s),
                        held=task.runner_id is not None,
                        spans=request.spans,
                        through=request.through_span,
                    )

    def _keep(self, log_id: tuple[int, float]) -> _Kept:
        kept = self._kept.setdefault(log_id, _Kept())
        self._kept.move_to_end(log_id)
        spans = sum(each.timeline.span_count for each in self._kept.values())
        while spans > _MOST_SPANS or len(self._kept) > _MOST_TASKS:
            spans -= self._kept.popitem(last=False)[1].timeline.span_count
        return kept


def _log_id(task: TaskRow) -> tuple[int, float]:
    """A deleted task's id may be used again."""
    return task.key, task.created_at


def _since_last_event(task: TaskRow, timeline: Timeline, now: float, lease_s: float) -> list[pb.Transition]:
    since = transitions.pending(task) or _unnoted(task, timeline)
    if task.runner_id is not None and task.lease_expired(now):
        since.append(transitions.loss(task, lease_s))
    return since


def _unnoted(task: TaskRow, timeline: Timeline) -> list[pb.Transition]:
    """What the row shows, if it was imported, repaired or last moved by an earlier release."""
    if task.status == pb.TASK_STATUS_RUNNING and timeline.claim is Claim.NONE:
        return [pb.Transition(kind=pb.TRANSITION_KIND_CLAIMED, at=task.updated_at)]
    # The log itself says when a timer made the task ready.
    if task.status != pb.TASK_STATUS_READY or (timeline.claim is Claim.NONE and not task.unread):
        return []
    if task.ready_at == HELD_BACK:
        return [pb.Transition(kind=pb.TRANSITION_KIND_IN_LINE, at=task.updated_at)]
    return [pb.Transition(kind=pb.TRANSITION_KIND_READY, at=task.updated_at)]
