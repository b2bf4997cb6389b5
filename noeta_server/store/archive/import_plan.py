"""Deciding which logs of a staged import the store lacks, from one snapshot of the store."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import starmap

from sqlalchemy import Connection

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server.store.archive.staging import Staged, at_line
from noeta_server.store.db import tables
from noeta_server.store.tasks.records import origins, successors
from noeta_server.store.tasks.records.stepping import windows
from noeta_server.store.txn.parts import PART_TASKS, in_parts
from noeta_server.store.txn.rows import TaskRow, select_tasks


class Overtaken(Exception):
    """Another write has changed what the import must do, so it has to be planned again."""


class Plan:
    """Which logs to add and which to skip. Its keys are those of the staged database, unless noted."""

    def __init__(self, staged: Staged) -> None:
        self._staged = staged
        # For each fork: its source, and the last event of the source that the fork uses.
        self.links = {key: (source, through) for key, source, through in staged.rows(tables.forks)}
        # The tasks that the store has already, with their keys and ids in the store.
        self.skipped: dict[int, tuple[int, str]] = {}
        # The logs to add, with or without a task.
        self.wanted: set[int] = set()
        self._old_trees: set[str] = set()
        # By a line's first id: the newest task of it that the store has.
        self._newest: dict[str, TaskRow | None] = {}

    def compare(self, db: Connection) -> None:
        """Raises BadLine if the store has a different task under one of the ids."""
        with closing(self._staged.rows(tables.tasks)) as rows:
            for tasks in in_parts(starmap(TaskRow, rows), lambda _: 0, PART_TASKS):
                self._compare(db, tasks)

    def _compare(self, db: Connection, tasks: Sequence[TaskRow]) -> None:
        staged, ids = self._staged, {task.id for task in tasks}
        known = {task.id: task for task in starmap(TaskRow, select_tasks(db, staged.namespace, ids))}
        taken = origins.taken(db, staged.namespace, sorted(ids - known.keys()))
        if any(taken.values()):
            raise Overtaken
        held = set(self._held(db, tasks, known))
        for task in tasks:
            with at_line(staged.starts[task.key - 1]):
                if task.id in taken:
                    raise origins.row_missing(task.id)
                self._place(task, known.get(task.id), task.key in held)
                if task.key in self.wanted and not task.root_id and (task.first_id or not task.ended):
                    self._check_line(db, task)

    def _check_line(self, db: Connection, task: TaskRow) -> None:
        """Only the newest task of a line may be live, or the run would go on twice."""
        if task.line_id not in self._newest:
            self._newest[task.line_id] = successors.find_newest(db, task.namespace, task.line_id)
        if (stored := self._newest[task.line_id]) is not None:
            older = min(task, stored, key=lambda each: each.generation or 0)
            if not older.ended:
                raise InvalidRequest(
                    f"the store has this run at another point, as {stored.id}; delete that first"
                )

    def add_sources(self) -> None:
        for key, (source, _) in reversed(self.links.items()):
            if key in self.wanted and source not in self.skipped:
                self.wanted.add(source)

    def _place(self, task: TaskRow, known: TaskRow | None, held: bool) -> None:
        if known is not None and not task.root_id:
            self._old_trees.add(task.id)
        if known is None and task.tree_id not in self._old_trees:
            self.wanted.add(task.key)
        elif known is not None and task.tree_id in self._old_trees and held:
            self.skipped[task.key] = known.key, known.id
        else:
            raise InvalidRequest(
                f"the store has a different or shorter task {known.id if known else task.tree_id}; "
                "delete that first"
            )

    def _held(self, db: Connection, tasks: Sequence[TaskRow], known: dict[str, TaskRow]) -> Iterator[int]:
        """Yield the keys of staged tasks that the store already has, with the same log or a longer one."""
        long_enough = {
            task.key: task
            for task in tasks
            if (ours := known.get(task.id))
            and ours.last_seq >= task.last_seq
            and ours.inbox_seq >= task.inbox_seq
        }
        for filed in windows(self._staged.db, list(long_enough)):
            by_stored_key = {known[task.id].key: task for task in map(long_enough.__getitem__, filed.keys)}
            for stored in windows(db, list(by_stored_key)):
                for task in map(by_stored_key.__getitem__, stored.keys):
                    with at_line(self._staged.starts[task.key - 1]):
                        pairs = zip(filed.events(task), stored.events(known[task.id]), strict=False)
                        same = all(_is_same(*pair) for pair in pairs)
                    if same:
                        yield task.key


def _is_same(one: pb.Recorded, other: pb.Recorded) -> bool:
    # An export may change the whitespace of JSON text inside an event, so the encoded forms are compared too.
    return one == other or codec.encode(one) == codec.encode(other)
