"""Comparing a task's tallies with those that its log gives."""

import math
from collections import defaultdict
from collections.abc import Iterable

from sqlalchemy import select

from noeta_server.store.db.statements import Lookup
from noeta_server.store.db.tables import tallies, tally_queue
from noeta_server.store.tasks.records.stepping import Window
from noeta_server.store.tasks.tallies import keeping
from noeta_server.store.tasks.tallies.counting import OUTCOMES, USAGE, LogCount, Tally
from noeta_server.store.txn.rows import TaskRow

_TALLIES = Lookup(
    lambda keys: select(tallies.c.task_key, *tallies.c[Tally.__struct_fields__]).where(
        tallies.c.task_key.in_(keys)
    )
)
_QUEUED = Lookup(lambda keys: select(tally_queue.c.task_key).where(tally_queue.c.task_key.in_(keys)))


def differ(window: Window, task: TaskRow, counted: LogCount) -> bool:
    """A task that still waits to be counted after an upgrade does not differ."""
    if window.rows(_QUEUED, task.key):
        return False
    stored = [Tally(*row[1:]) for row in window.rows(_TALLIES, task.key)]
    if task.runner_id is not None:
        stored += filter(None, [keeping.read(task.counter).open])
    have, want = _sums(stored), _sums(counted.tallies)
    # Floats hold any real count exactly. Past that, a sum depends on the order in which it was added up.
    return not all(math.isclose(have[key], want[key], rel_tol=1e-14) for key in have.keys() | want.keys())


def _sums(found: Iterable[Tally]) -> dict[tuple[object, ...], float]:
    """Claims split a minute into several tallies, where a log gives one."""
    sums: dict[tuple[object, ...], float] = defaultdict(float)
    for tally in found:
        for name in OUTCOMES + USAGE:
            if amount := getattr(tally, name):
                sums[tally.minute, tally.agent, tally.model if name in USAGE else None, name] += amount
    return sums
