"""Writing trees as JSON lines, all from one snapshot."""

from collections.abc import Iterator, Sequence
from typing import IO, Any

from sqlalchemy import Connection, select

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store import blobs, forks, logs, tables
from noeta_server.store.deletion import in_tree
from noeta_server.store.origins import Origin
from noeta_server.store.rows import TaskRow, read_task
from noeta_server.store.statements import Statement, arg
from noeta_server.store.stepping import POSTS
from noeta_server.store.tables import agents, hidden_logs, origins, schedules, tasks

VERSION = 1

_ORIGIN = Statement(select(origins).where(origins.c.key == arg(0)))
_HIDDEN_ID = Statement(select(hidden_logs.c.id).where(hidden_logs.c.key == arg(0)))
_PARENTS = origins.alias("parents")
_AHEAD = Statement(
    select(_PARENTS.c.key)
    .join(origins, (origins.c.parent_id == _PARENTS.c.id) & (origins.c.namespace == _PARENTS.c.namespace))
    .where(origins.c.key == arg(0))
    .union_all(select(tables.forks.c.source_key).where(tables.forks.c.task_key == arg(0)))
)

_Lines = Iterator[pb.ArchiveLine | pb.Recorded]


def export(db: Connection, namespace: str, task_ids: Sequence[str], file: IO[bytes]) -> None:
    count = 0
    for line in _Export(db, namespace).lines(task_ids):
        file.write(codec.encode(line) + b"\n")
        count += 1
    file.write(codec.encode(pb.ArchiveLine(end=pb.ArchiveEnd(lines=count))) + b"\n")


class _Export:
    def __init__(self, db: Connection, namespace: str) -> None:
        self._db, self._namespace = db, namespace
        # By key: the place of each log that has been written.
        self._places: dict[int, int] = {}
        self._blobs: set[str] = set()

    def lines(self, task_ids: Sequence[str]) -> _Lines:
        keys = self._chosen(task_ids)
        sources = self._sources(keys)
        yield pb.ArchiveLine(start=pb.ArchiveStart(version=VERSION))
        if not task_ids:
            yield from self._settings()
        for key in self._in_order(keys | sources.keys()):
            yield from self._task(key) if key in keys else self._source(key, sources[key])

    def _in_order(self, keys: set[int]) -> Iterator[int]:
        """Oldest first, and after its parent and source: replicas may draw their keys out of turn."""
        stack = sorted(keys, reverse=True)
        while stack:
            key = stack[-1]
            ahead = [row[0] for row in _AHEAD.rows(self._db, key)]
            if unwritten := [each for each in ahead if each in keys and each not in self._places]:
                stack += unwritten
            elif stack.pop() not in self._places:
                yield key

    def _chosen(self, task_ids: Sequence[str]) -> set[int]:
        db, namespace = self._db, self._namespace
        if not task_ids:
            return {
                key
                for table in (tasks, origins)
                for key in db.scalars(select(table.c.key).where(table.c.namespace == namespace))
            }
        roots = {read_task(db, namespace, task_id).tree_id for task_id in task_ids}
        return {
            key for root in roots for key in db.scalars(select(tasks.c.key).where(in_tree(namespace, root)))
        }

    def _sources(self, keys: set[int]) -> dict[int, int]:
        """The other logs that these continue, and how much of each they need."""
        needed: dict[int, int] = {}
        unvisited = list(keys)
        while unvisited:
            source = forks.source_of(self._db, unvisited.pop())
            if source is not None and (key := source[0]) not in keys:
                if key not in needed:
                    unvisited.append(key)
                needed[key] = max(needed.get(key, 0), source[1])
        return needed

    def _settings(self) -> _Lines:
        for info in self._by_name(agents.c.info):
            yield pb.ArchiveLine(agent=pb.AgentInfo.FromString(info))
        for payload in self._by_name(schedules.c.payload):
            yield pb.ArchiveLine(schedule=pb.Schedule.FromString(payload))

    def _by_name(self, column: Any) -> Sequence[bytes]:
        c = column.table.c
        return self._db.scalars(select(column).where(c.namespace == self._namespace).order_by(c.name)).all()

    def _origin(self, key: int) -> Origin:
        if (row := _ORIGIN.first(self._db, key)) is None:
            raise UnreadableLog("A task has lost its origin; `noeta verify` names it")
        return Origin(*row)

    def _task(self, key: int) -> _Lines:
        origin = self._origin(key)
        task = read_task(self._db, self._namespace, origin.id)
        by_model = origin.spawned_in is not None
        yield from self._log(
            task, pb.ArchivedTask(digest=origin.digest or b"", by_model=by_model, epoch=task.epoch)
        )
        after, done = 0, False
        while not done:
            rows, done = POSTS.read(self._db, key, after)
            for after, dedupe_key, digest, payload in rows:
                if dedupe_key or payload:
                    item = pb.InboxItem.FromString(payload) if payload else None
                    post = pb.ArchivedPost(seq=after, dedupe_key=dedupe_key, digest=digest, item=item)
                    yield pb.ArchiveLine(post=post)

    def _source(self, key: int, through: int) -> _Lines:
        hidden = _HIDDEN_ID.first(self._db, key)
        task_id = hidden[0] if hidden else self._origin(key).id
        return self._log(forks.stand_in(key, self._namespace, task_id, through), pb.ArchivedTask(hidden=True))

    def _log(self, task: TaskRow, head: pb.ArchivedTask) -> _Lines:
        head.id = task.id
        if source := forks.source_of(self._db, task.key):
            head.source = self._places[source[0]]
        self._places[task.key] = len(self._places) + 1
        head.blob_ids.extend(blobs.used_by(self._db, task.key))
        for blob_id in head.blob_ids:
            if blob_id not in self._blobs:
                yield from self._blob(blob_id)
        yield pb.ArchiveLine(task=head)
        yield from logs.read_all(self._db, task)

    def _blob(self, blob_id: str) -> _Lines:
        self._blobs.add(blob_id)
        size = blobs.size_of(self._db, self._namespace, blob_id)
        for start, end in blobs.spans(pb.GetBlobRequest(), size):
            data = blobs.read_span(self._db, self._namespace, blob_id, start, end)
            yield pb.ArchiveLine(blob=pb.ArchivedBlob(id=blob_id, size=size, data=data))
