"""The task rows that one transaction has locked. It holds one object for each, which all operations share."""

from collections.abc import Iterable, Sequence
from typing import Any

from sqlalchemy import CompoundSelect, delete, exists, null, select

from noeta_server.store.db.statements import Lookup, Statement, arg, unindexed
from noeta_server.store.db.tables import origins, tasks
from noeta_server.store.txn.rows import Lock, Name, TaskRow, no_such_task, select_tasks
from noeta_server.store.txn.write_buffer import WriteBuffer

_DELETE = Statement(delete(tasks).where(tasks.c.key == arg(0)))


def _traces_of(ids: Sequence[Any]) -> CompoundSelect[Any]:
    """Those of the ids that have a log, and then one NULL if any of them has a successor."""
    logs = select(origins.c.id).where(unindexed(origins.c.namespace) == arg(0), origins.c.id.in_(ids))
    successor = exists().where(unindexed(tasks.c.namespace) == arg(0), tasks.c.first_id.in_(ids))
    return logs.union_all(select(null()).where(successor))


_TRACES = Lookup(
    _traces_of,
    fixed=1,
    # A task that this transaction has created is in the map, so it is never looked up here.
    ignoring=[origins, tasks],
)


class IdentityMap:
    def __init__(self, db: WriteBuffer) -> None:
        # Ids that were looked for, and have a log but no visible row.
        self.rowless: set[Name] = set()
        # Ids that were looked for and have no row, but may have a successor that has one.
        self.maybe_continued: set[Name] = set()
        self._db = db
        # None stands for a task that is known not to exist.
        self._rows: dict[Name, TaskRow | None] = {}
        self._wanted: dict[str, set[str]] = {}

    def lock(self, wanted: dict[str, set[str]]) -> None:
        """Lock and load the tasks that the transaction is known to need, given as ids by namespace.

        Every store takes these locks in the same order, so it is safe to wait for them. Tasks that have
        been adopted already are skipped.
        """
        self._wanted = wanted
        for namespace in sorted(wanted):
            if missing := self._missing(namespace, wanted[namespace]):
                self._load(namespace, missing, "wait")

    def load(self, namespace: str, ids: Iterable[str]) -> None:
        """Lock and load more tasks.

        Waiting for a lock out of order could deadlock with another store, so a row that is locked fails the
        transaction. The ids are added to what `lock` was given, so that the next try waits for them in order.
        """
        if missing := self._missing(namespace, ids):
            self._wanted.setdefault(namespace, set()).update(missing)
            self._load(namespace, missing, "nowait")

    def _missing(self, namespace: str, ids: Iterable[str]) -> set[str]:
        return {task_id for task_id in ids if (namespace, task_id) not in self._rows}

    def _load(self, namespace: str, ids: set[str], lock: Lock) -> None:
        self.adopt(select_tasks(self._db, namespace, ids, lock=lock))
        if absent := [
            task_id for task_id in ids if self._rows.setdefault((namespace, task_id), None) is None
        ]:
            for (task_id,) in _TRACES.rows(self._db, absent, namespace):
                if task_id is None:
                    self.maybe_continued.update((namespace, each) for each in absent)
                else:
                    self.rowless.add((namespace, task_id))

    def adopt(self, rows: Iterable[Sequence[Any]]) -> list[TaskRow]:
        """Return the shared object for each of these selected rows, making one where there is none yet."""
        adopted = []
        for row in rows:
            values = tuple(row)
            name = values[1], values[2]
            task = self._rows.get(name)
            if task is None:
                task = self._rows[name] = TaskRow(*values)
                self._db.track(task, values)
            adopted.append(task)
        return adopted

    def find(self, namespace: str, task_id: str) -> TaskRow | None:
        name = namespace, task_id
        if name not in self._rows:
            self.load(namespace, (task_id,))
        return self._rows[name]

    def get(self, namespace: str, task_id: str) -> TaskRow:
        """Like `find`, but raises TaskNotFound."""
        task = self.find(namespace, task_id)
        if task is None:
            raise no_such_task(task_id)
        return task

    def add(self, task: TaskRow) -> None:
        self._rows[task.namespace, task.id] = task
        self._db.insert(task)

    def forget(self, gone: Sequence[TaskRow]) -> None:
        """Treat these tasks as missing from now on, because they are being deleted or are hidden."""
        self._db.untrack({task.key for task in gone})
        for task in gone:
            self._rows[task.namespace, task.id] = None

    def overwrite(self, task: TaskRow) -> None:
        """Store every field of a row, in place of any row that has its key."""
        self._db.untrack({task.key})
        _DELETE.run(self._db, [(task.key,)])
        self._rows = {name: old for name, old in self._rows.items() if old is None or old.key != task.key}
        self.add(task)
