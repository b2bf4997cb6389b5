"""Charging a rebuilt ledger with what the logs of its task's descendants have spent."""

from sqlalchemy import Connection, func, select

from noeta_client.errors import UnreadableLog
from noeta_server.kernel.usage import Meter
from noeta_server.store import ledgers, logs
from noeta_server.store.rows import TaskRow
from noeta_server.store.statements import Statement, arg
from noeta_server.store.stepping import LOG
from noeta_server.store.tables import events, origins

_LOG_END = select(func.max(events.c.last_seq)).where(events.c.task_key == origins.c.key).scalar_subquery()
_COVERED = Statement(
    select(origins.c.key, func.coalesce(_LOG_END, 1))
    .where(origins.c.namespace == arg(0), origins.c.key != arg(1))
    # The range lets the index be used.
    .where(origins.c.budgets.between(arg(2), arg(3)), func.substr(origins.c.budgets, 1, arg(4)) == arg(2))
)


class Recount:
    """Keeps a place in each descendant's log, so that the last step reads only what is new."""

    def __init__(self, owner: TaskRow) -> None:
        self._owner = owner
        self._places: dict[int, tuple[int, Meter]] = {}
        self._backlog: list[tuple[int, int]] | None = None

    def step(self, db: Connection) -> bool:
        """Returns whether the ledger now counts all that `db` holds. Raises UnreadableLog."""
        if self._backlog is None:
            self._backlog = self._log_ends(db)
        if self._backlog:
            if not self._read_towards(db, *self._backlog[-1]):
                self._backlog.pop()
            return False
        for key, end in self._log_ends(db):
            while self._read_towards(db, key, end):
                pass
        return True

    def _log_ends(self, db: Connection) -> list[tuple[int, int]]:
        owner, path = self._owner, self._owner.budgets or ""
        return list(_COVERED.rows(db, owner.namespace, owner.key, path, path + chr(0x10FFFF), len(path)))

    def _read_towards(self, db: Connection, key: int, end: int) -> bool:
        """Read a page, and return whether more is left."""
        after, meter = self._places.get(key) or (0, Meter())
        if after >= end:
            return False
        rows, _ = LOG.read(db, key, after)
        page = logs.decode(self._owner, [(version, payload) for _, version, _, _, payload in rows]).events
        if not rows or len(page) != rows[-1][0] - after:
            raise UnreadableLog("A descendant's log has a gap")
        for recorded in page:
            if billed := meter.read(recorded.event):
                ledgers.charge(self._owner, *billed)
        self._places[key] = rows[-1][0], meter
        return bool(rows[-1][0] < end)
