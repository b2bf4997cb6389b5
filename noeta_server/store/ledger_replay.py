"""The parts of a task's budget columns that come from its relatives' logs. No relative needs a row."""

from collections.abc import Iterator
from contextlib import suppress

from sqlalchemy import Connection, func, select

from noeta_client.errors import UnreadableLog
from noeta_server.store import ledgers, logs, origins, spending, tables
from noeta_server.store.origins import Origin
from noeta_server.store.rows import TaskRow, ids_in, path_step
from noeta_server.store.statements import Statement, arg

_LAST_SEQ = Statement(select(func.max(tables.events.c.last_seq)).where(tables.events.c.task_key == arg(0)))
_CHILDREN = Statement(
    select(tables.origins).where(tables.origins.c.namespace == arg(0), tables.origins.c.parent_id == arg(1))
)


def inherited(db: Connection, origin: Origin) -> str:
    """The ancestors that have a budget, as `TaskRow.budgets` lists them."""
    path = ""
    for ancestor in filter(None, (origins.find(db, origin.namespace, id) for id in ids_in(origin.lineage))):
        # A damaged log is reported when its own task is checked.
        with suppress(UnreadableLog):
            for first in logs.read_events(db, _stand_in(db, ancestor), 0, 1).events:
                if first.event.task_created.config.HasField("budget"):
                    path += path_step(ancestor.id)
    return path


def charge_descendants(db: Connection, origin: Origin, owner: TaskRow, stored: TaskRow | None) -> None:
    """Complete the ledger of a row that was derived from the task's own log."""
    try:
        for descendant in _descendants(db, origin):
            for model, usage in spending.bills(db, _stand_in(db, descendant)):
                ledgers.charge(owner, model, usage)
    except UnreadableLog:
        # Forgetting what a damaged log spent would loosen the cap.
        if stored is not None and stored.ledger:
            owner.ledger = stored.ledger


def _descendants(db: Connection, origin: Origin) -> Iterator[Origin]:
    for row in _CHILDREN.rows(db, origin.namespace, origin.id):
        yield (child := Origin(*row))
        yield from _descendants(db, child)


def _stand_in(db: Connection, origin: Origin) -> TaskRow:
    """Enough of a row to read a log with."""
    last_seq = _LAST_SEQ.first(db, origin.key)[0] or 0
    return TaskRow(origin.key, origin.namespace, origin.id, "", "", False, 0.0, last_seq=last_seq)
