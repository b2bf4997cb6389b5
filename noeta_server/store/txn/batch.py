"""One write transaction: task rows changed in memory, and statements saved up to run as sets.

Many operations share a batch, so each raises its refusals before it changes anything.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import astuple
from sqlalchemy import Connection, Integer, Table, cast, delete, func, literal_column, select

from noeta_client import v1 as pb
from noeta_server.store.db.statements import Args, Lookup, Statement, arg, insert_into, unindexed, update_by
from noeta_server.store.db.tables import events, origins, retired, tasks
from noeta_server.store.txn.prices import NO_PRICES, Prices
from noeta_server.store.txn.rows import Lock, TaskRow, no_such_task, select_tasks
from noeta_server.store.txn.wakeups import Follower, Wakeups
from noeta_server.telemetry import metrics

_FIELDS = TaskRow.__struct_fields__
_STATE, _STEP = _FIELDS.index("status"), _FIELDS.index("updated_at")


_INSERT = insert_into(tasks)
_UPDATE_STATE, _UPDATE_STEP = (update_by(tasks.c.key, list(tasks.c)[start:]) for start in (_STATE, _STEP))
_DELETE = Statement(delete(tasks).where(tasks.c.key == arg(0)))
_WITH_LOGS = Lookup(
    lambda ids: select(origins.c.id).where(unindexed(origins.c.namespace) == arg(0), origins.c.id.in_(ids)), 1
)
# A log keeps its key even if the rows that name it are lost.
_LAST_KEYS = Statement(
    select(
        *(
            select(func.max(key)).scalar_subquery()
            for key in (tasks.c.key, origins.c.key, events.c.task_key, retired.c.key)
        )
    )
)

_DRAW_KEYS = Statement(
    select(func.nextval(literal_column("'task_keys'"))).select_from(
        func.generate_series(1, cast(arg(0), Integer))
    )
)


class Batch:
    def __init__(
        self, db: Connection, now: float, lease_s: float, takeovers_paused: bool, prices: Prices = NO_PRICES
    ) -> None:
        self.prices = prices
        self.db = db
        self.now = now
        self.lease_s = lease_s
        self.takeovers_paused = takeovers_paused
        # Some task became ready, so waiting claims are worth trying.
        self.readied = False
        self.known_agents: set[tuple[str, str]] = set()
        self.first_epochs: dict[str, int] = {}
        # What to announce after the commit; the collections are by task key.
        self.followers: list[tuple[Follower, TaskRow]] = []
        self.closings: dict[int, pb.Outcome] = {}
        self.posted: dict[int, TaskRow] = {}
        self.took_input: set[int] = set()
        self.grants: list[metrics.Grant] = []
        self._changed: dict[int, TaskRow] = {}

        # Ids that were looked for, and have a log but no row.
        self.rowless: set[tuple[str, str]] = set()
        # None stands for a task that is known not to exist.
        self._tasks: dict[tuple[str, str], TaskRow | None] = {}
        self._stored: list[tuple[TaskRow, Args]] = []
        self._new: list[TaskRow] = []
        self._wanted: dict[str, set[str]] = {}
        self._last_key: int | None = None
        self._keys: list[int] = []
        self._writes: dict[Table | None, list[tuple[Statement, list[Args]]]] = {}

    def lock(self, wanted: dict[str, set[str]]) -> None:
        """Lock and load the tasks that the batch is known to need, by namespace, in the one fixed order."""
        self._wanted = wanted
        for namespace in sorted(wanted):
            self._load(namespace, wanted[namespace], "wait")

    def load(self, namespace: str, ids: Iterable[str]) -> None:
        """Lock and load more tasks. Waiting for one out of order could deadlock with another store.

        So a row that is held fails the transaction, and the next try takes it in order, through `lock`.
        """
        if missing := {task_id for task_id in ids if (namespace, task_id) not in self._tasks}:
            self._wanted.setdefault(namespace, set()).update(missing)
            self._load(namespace, missing, "nowait")

    def _load(self, namespace: str, ids: set[str], lock: Lock) -> None:
        self.adopt(select_tasks(self.db, namespace, ids, lock=lock))
        absent = [task_id for task_id in ids if self._tasks.setdefault((namespace, task_id), None) is None]
        self.rowless.update(
            (namespace, task_id) for (task_id,) in _WITH_LOGS.rows(self.db, absent, namespace)
        )

    def adopt(self, rows: Iterable[Sequence[Any]]) -> list[TaskRow]:
        """The batch's one copy of each of these selected rows."""
        adopted = []
        for row in rows:
            values = tuple(row)
            name = values[1], values[2]
            task = self._tasks.get(name)
            if task is None:
                task = self._tasks[name] = TaskRow(*values)
                self._stored.append((task, values))
            adopted.append(task)
        return adopted

    def find(self, namespace: str, task_id: str) -> TaskRow | None:
        name = namespace, task_id
        if name not in self._tasks:
            self.load(namespace, (task_id,))
        return self._tasks[name]

    def task(self, namespace: str, task_id: str) -> TaskRow:
        task = self.find(namespace, task_id)
        if task is None:
            raise no_such_task(task_id)
        return task

    def new_key(self) -> int:
        if self.db.dialect.name == "postgresql":
            # Drawn in growing runs, since most batches create one task and some create hundreds.
            self._keys = self._keys or [key for (key,) in _DRAW_KEYS.rows(self.db, 1 + 3 * len(self._new))]
            return self._keys.pop(0)
        if self._last_key is None:
            self._last_key = max(key or 0 for key in _LAST_KEYS.first(self.db))
        self._last_key += 1
        return self._last_key

    def add(self, task: TaskRow) -> None:
        self._tasks[task.namespace, task.id] = task
        self._new.append(task)

    def forget(self, deleted: Sequence[TaskRow]) -> None:
        """These rows are being deleted. Call `flush` first."""
        keys = {task.key for task in deleted}
        self._stored = [pair for pair in self._stored if pair[0].key not in keys]
        for task in deleted:
            self._tasks[task.namespace, task.id] = None

    def overwrite(self, task: TaskRow) -> None:
        """Store every field of a row, in place of any that has its key."""
        _DELETE.run(self.reading(tasks), [(task.key,)])
        self._stored = [pair for pair in self._stored if pair[0].key != task.key]
        self._tasks = {name: old for name, old in self._tasks.items() if old is None or old.key != task.key}
        self.add(task)
        self.insert_tasks()
        self.readied = True

    def write(self, statement: Statement, args: Args) -> None:
        """Run a statement later, in order with the others on its table."""
        runs = self._writes.setdefault(statement.table, [])
        if runs and runs[-1][0] is statement:
            runs[-1][1].append(args)
        else:
            runs.append((statement, [args]))

    def reading(self, table: Table | None) -> Connection:
        """The connection, once the table holds all that this batch has done to it."""
        if table is tasks:
            self._update_tasks()
            self.insert_tasks()
        for statement, each in self._writes.pop(table, ()):
            statement.run(self.db, each)
        return self.db

    def insert_tasks(self) -> None:
        if self._new:
            stored = [(task, astuple(task)) for task in self._new]
            _INSERT.run(self.db, [values for _, values in stored])
            self._stored += stored
            self._changed.update((task.key, task) for task in self._new)
            self._new = []

    def _update_tasks(self) -> None:
        stepped, moved = [], []
        for at, (task, before) in enumerate(self._stored):
            values = astuple(task)
            if values != before:
                if values[:_STEP] == before[:_STEP]:
                    stepped.append((*values[_STEP:], task.key))
                else:
                    moved.append((*values[_STATE:], task.key))
                self._stored[at] = task, values
                self._changed[task.key] = task
        if stepped:
            _UPDATE_STEP.run(self.db, stepped)
        if moved:
            _UPDATE_STATE.run(self.db, moved)

    def flush(self) -> None:
        for table in (tasks, *self._writes):
            self.reading(table)

    def measure(self, seconds: float) -> None:
        """Count a commit that has become durable."""
        if metrics.meters and self._changed:
            metrics.meters.committed(len(self._changed), seconds, self.grants)

    def announce(self, wakeups: Wakeups) -> None:
        """Tell those who wait what was committed."""
        for follower, task in self.followers:
            wakeups.attach(follower, (task.namespace, task.id))
            self._changed[task.key] = task
        if wakeups.relay is not None:
            wakeups.relay(self._changed.values(), self.posted.values(), self.readied)
        for task in self.posted.values():
            wakeups.tell_holder(task)
        if wakeups.followers:
            for key, task in self._changed.items():
                wakeups.tell_followers(task, self.closings.get(key), key in self.took_input)
