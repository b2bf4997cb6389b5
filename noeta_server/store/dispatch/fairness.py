"""Choosing between the bands of the queue, which tasks/queueing.py describes."""

from collections import deque
from collections.abc import Iterable

from noeta_server.store.tasks.placement.queueing import Band, band_at, priority_at, priority_of
from noeta_server.store.txn.rows import TaskRow

# The first task of each band and lane lets this many of its own priority go ahead, so that none is starved.
MOST_PASSES = 8


def pick(due: Iterable[TaskRow], count: int) -> list[TaskRow]:
    """Return the first `count` tasks in the order of service, and note which tasks they have passed."""
    lines: dict[tuple[Band, str], deque[TaskRow]] = {}
    for task in sorted(due, key=_order):
        # A due task with no place is one whose lease has run out.
        band = band_at(task.place) if task.place else Band.RESUMED
        # The turns of a lane that was set aside may be far ahead of those of the main lane.
        lines.setdefault((band, task.lane if band.has_turns else ""), deque()).append(task)
    if len(lines) == 1:
        return list(*lines.values())[:count]
    waiting = list(lines.values())
    picked: list[TaskRow] = []
    while waiting and len(picked) < count:
        waiting.sort(key=lambda line: _order(line[0]))
        rivals = [line for line in waiting if _priority(line[0]) == _priority(waiting[0][0])]
        at = next((at for at, line in enumerate(rivals) if (line[0].passes or 0) >= MOST_PASSES), 0)
        picked.append(rivals[at].popleft())
        for line in rivals[at + 1 :]:
            line[0].passes = (line[0].passes or 0) + 1
        waiting = [line for line in waiting if line]
    return picked


def _priority(task: TaskRow) -> int:
    return priority_at(task.place) if task.place else priority_of(task)


def _order(task: TaskRow) -> tuple[int, int, float | None, int]:
    return -_priority(task), task.place, task.claimable_at, task.key
