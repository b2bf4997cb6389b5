"""The writes of one transaction, saved up so that many of them go to the database as one statement."""

from collections.abc import Collection

from msgspec.structs import astuple
from sqlalchemy import Connection

from noeta_server.store.db.connections import BufferedConnection
from noeta_server.store.db.footprints import Footprint
from noeta_server.store.db.statements import Args, Statement, insert_into, update_by
from noeta_server.store.db.tables import tasks
from noeta_server.store.txn import remembered
from noeta_server.store.txn.rows import TaskRow

# Where the second and third groups of a row's fields begin. Only `set_agent` changes the first.
_STATE, _STEP = map(TaskRow.__struct_fields__.index, ("status", "updated_at"))
_MUTABLE_COLUMNS = frozenset(map(str, list(tasks.c)[_STATE:]))

_INSERT = insert_into(tasks)
_UPDATE_AGENT = update_by(tasks.c.key, [tasks.c.agent])
_UPDATE_STATE, _UPDATE_STEP = (update_by(tasks.c.key, list(tasks.c)[start:]) for start in (_STATE, _STEP))


class WriteBuffer(BufferedConnection):
    """Holds deferred statements, and the changes that operations make to task rows in memory.

    Finding the changed rows means comparing every tracked row with its stored values. So a query that uses
    only the columns that are fixed at creation has the new rows inserted, and skips that comparison.
    """

    def __init__(self, connection: Connection) -> None:
        self.dialect = connection.dialect
        # The task rows that have been inserted or updated so far, by key.
        self.written: dict[int, TaskRow] = {}
        # The tracked task rows, each with the values that are stored for it.
        self.tracked: list[tuple[TaskRow, Args]] = []
        # Whether `tasks` may have been changed in a way that `tracked` does not show.
        self.lost_track = False
        self._unchecked = connection
        # A remembered task row that is in use, and has yet to be compared with the database's.
        self._assumed: Args | None = None
        self._deferred: dict[str, list[tuple[Statement, list[Args]]]] = {}
        self._new: list[TaskRow] = []

    @property
    def _connection(self) -> Connection:
        """The connection, once any assumed row has been locked and checked."""
        self._check_assumed()
        return self._unchecked

    def _check_assumed(self) -> None:
        if self._assumed is not None:
            remembered.lock(self._unchecked, self._assumed)
            self._assumed = None

    def assume(self, row: Args) -> None:
        """Raise StaleRow before the next statement, or in `finish`, unless the database has this task row."""
        self._assumed = row

    def defer(self, statement: Statement, args: Args) -> None:
        """Run a write later, in order with the others on its table."""
        table = statement.sole_table
        if table is None or table == "tasks":
            # Its result depends on writes that are kept in another list, so it cannot wait its turn in one.
            statement.run(self, [args])
            return
        runs = self._deferred.setdefault(table, [])
        if runs and runs[-1][0] is statement:
            runs[-1][1].append(args)
        else:
            runs.append((statement, [args]))

    def insert(self, task: TaskRow) -> None:
        """Store a new task row later, as it is by then."""
        self._new.append(task)

    def track(self, task: TaskRow, stored: Args) -> None:
        """Update a task row later, if it no longer has these values."""
        self.tracked.append((task, stored))

    def untrack(self, keys: Collection[int]) -> None:
        """Write these task rows as they are now, and ignore later changes to them."""
        self._update_tasks()
        self._insert_tasks()
        self.tracked = [pair for pair in self.tracked if pair[0].key not in keys]
        self.lost_track = True

    def set_agent(self, task: TaskRow, agent: str) -> None:
        """A hand-off has a write of its own, so that other updates can leave this indexed column alone."""
        self.untrack({task.key})
        task.agent = agent
        _UPDATE_AGENT.run(self._connection, [(agent, task.key)])
        self.track(task, astuple(task))

    def flushed_for(self, footprint: Footprint) -> Connection:
        if "tasks" in footprint.written:
            self.lost_track = True
        for table in footprint.tables:
            if table in self._deferred:
                self._run_deferred(table)
            elif table == "tasks":
                if not _MUTABLE_COLUMNS.isdisjoint(footprint.columns):
                    self._update_tasks()
                self._insert_tasks()
        return self._connection

    def flush(self) -> None:
        self._update_tasks()
        self._insert_tasks()
        for table in list(self._deferred):
            self._run_deferred(table)

    def finish(self) -> None:
        """Send the transaction's last writes."""
        if self._assumed is None or not self._commit_assumed(self._assumed):
            self._check_assumed()
            self.flush()

    def _commit_assumed(self, before: Args) -> bool:
        """Commit in one statement, if the only writes are a change to the assumed row and a few inserts."""
        inserts = [(each, args) for runs in self._deferred.values() for each, rows in runs for args in rows]
        if self._new or len(self.tracked) != 1 or len(inserts) > len(self._deferred):
            return False
        task = self.tracked[0][0]
        values = astuple(task)
        if values == before or not all(each.inserted for each, _ in inserts):
            return False
        remembered.commit(self._unchecked, before, values[_first_changed(before, values) :], inserts)
        self.tracked, self.written[task.key] = [(task, values)], task
        return True

    def _run_deferred(self, table: str) -> None:
        for statement, each in self._deferred.pop(table):
            statement.run(self._connection, each)

    def _insert_tasks(self) -> None:
        if self._new:
            stored = [(task, astuple(task)) for task in self._new]
            _INSERT.run(self._connection, [values for _, values in stored])
            self.tracked += stored
            self.written.update((task.key, task) for task in self._new)
            self._new = []

    def _update_tasks(self) -> None:
        stepped: list[Args] = []
        moved: list[Args] = []
        for at, (task, before) in enumerate(self.tracked):
            values = astuple(task)
            if values != before:
                start = _first_changed(before, values)
                (stepped if start == _STEP else moved).append((*values[start:], task.key))
                self.tracked[at] = task, values
                self.written[task.key] = task
        if stepped:
            _UPDATE_STEP.run(self._connection, stepped)
        if moved:
            _UPDATE_STATE.run(self._connection, moved)


def _first_changed(before: Args, values: Args) -> int:
    """Return where the first group of fields that has changed begins."""
    if values[:_STEP] == before[:_STEP]:
        return _STEP
    assert values[:_STATE] == before[:_STATE], "A field that is fixed at creation has changed"
    return _STATE
