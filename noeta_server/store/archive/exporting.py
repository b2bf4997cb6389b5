"""Writing trees as JSON lines, all from one snapshot."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import IO, Any

from sqlalchemy import Connection, select

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.errors import UnreadableLog
from noeta_server.store.db.statements import Lookup, arg, unindexed
from noeta_server.store.db.tables import agents, hidden_logs, origins, schedules, tasks
from noeta_server.store.db.visibility import ORIGIN_VISIBLE, VISIBLE
from noeta_server.store.tasks.records import blobs, forks, successors
from noeta_server.store.tasks.records.origins import Origin
from noeta_server.store.tasks.records.stepping import POSTS, Window, windows
from noeta_server.store.txn.rows import TaskRow, no_such_task, select_tasks

VERSION = 1

_ORIGINS = Lookup(lambda keys: select(origins).where(origins.c.key.in_(keys)))
_HIDDEN_IDS = Lookup(lambda keys: select(*hidden_logs.c["key", "id"]).where(hidden_logs.c.key.in_(keys)))
_KEYS = select(tasks.c.key).where(unindexed(tasks.c.namespace) == arg(0))
_MEMBERS = Lookup(
    lambda ids: _KEYS.where(tasks.c.id.in_(ids)).union_all(_KEYS.where(tasks.c.root_id.in_(ids))), 1
)
_ABOVE = origins.alias("above")
_PARENTS = Lookup(
    lambda keys: (
        select(origins.c.key, _ABOVE.c.key)
        .join(_ABOVE, (origins.c.parent_id == _ABOVE.c.id) & (origins.c.namespace == _ABOVE.c.namespace))
        .where(origins.c.key.in_(keys))
    )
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
        # Each log's position in the file, by the log's key.
        self._places: dict[int, int] = {}
        self._blobs: set[str] = set()
        # For each fork's key: the key of its source, and the last event of the source that the fork uses.
        self._links: dict[int, tuple[int, int]] = {}

    def lines(self, task_ids: Sequence[str]) -> _Lines:
        keys = self._chosen(task_ids)
        sources = self._sources(keys)
        yield pb.ArchiveLine(start=pb.ArchiveStart(version=VERSION))
        if not task_ids:
            yield from self._settings()
        for window in windows(self._db, self._in_order(keys | sources.keys())):
            for key in window.keys:
                yield from self._task(window, key) if key in keys else self._source(window, key, sources[key])

    def _in_order(self, keys: set[int]) -> list[int]:
        """Order tasks oldest first, but each after its parent and its source.

        Key order alone is not enough, because replicas may use their keys out of order.
        """
        stack = sorted(keys, reverse=True)
        parents = dict(_PARENTS.rows(self._db, stack))
        while stack:
            key = stack[-1]
            ahead = parents.get(key), self._links[key][0] if key in self._links else None
            if unwritten := [each for each in ahead if each in keys and each not in self._places]:
                stack += unwritten
            else:
                self._places.setdefault(stack.pop(), len(self._places) + 1)
        return list(self._places)

    def _chosen(self, task_ids: Sequence[str]) -> set[int]:
        db, namespace = self._db, self._namespace
        if not task_ids:
            return {
                key
                for table, visible in ((tasks, VISIBLE), (origins, ORIGIN_VISIBLE))
                for key in db.scalars(select(table.c.key).where(table.c.namespace == namespace, visible))
            }
        named = {task.id: task for task in starmap(TaskRow, select_tasks(db, namespace, task_ids))}
        chosen = (named.get(each) or successors.read_newest(db, namespace, each) for each in task_ids)
        trees = {task.tree_id for task in chosen}
        # Each successor of a root is the root of a tree of its own.
        lines = {root.line_id: root for root in starmap(TaskRow, select_tasks(db, namespace, trees))}
        trees.update(each.id for root in lines.values() for each in successors.line_of(db, root))
        return {key for (key,) in _MEMBERS.rows(db, sorted(trees), namespace)}

    def _sources(self, keys: set[int]) -> dict[int, int]:
        """Find the other logs that these tasks were forked from, and how much of each they use."""
        needed: dict[int, int] = {}
        unvisited = list(keys)
        while unvisited:
            links, unvisited = forks.sources_of(self._db, unvisited), []
            self._links |= links
            for key, through in links.values():
                if key not in keys:
                    if key not in needed:
                        unvisited.append(key)
                    needed[key] = max(needed.get(key, 0), through)
        return needed

    def _settings(self) -> _Lines:
        for info in self._by_name(agents.c.info):
            yield pb.ArchiveLine(agent=pb.AgentInfo.FromString(info))
        for payload in self._by_name(schedules.c.payload):
            yield pb.ArchiveLine(schedule=pb.Schedule.FromString(payload))

    def _by_name(self, column: Any) -> Sequence[bytes]:
        c = column.table.c
        return self._db.scalars(select(column).where(c.namespace == self._namespace).order_by(c.name)).all()

    def _task(self, window: Window, key: int) -> _Lines:
        origin, task = _origin(window, key), window.task(key)
        if task is None:
            raise no_such_task(origin.id)
        by_model = origin.spawned_in is not None
        head = pb.ArchivedTask(digest=origin.digest or b"", by_model=by_model, epoch=task.epoch)
        head.version, head.pinned = task.agent_version or "", bool(task.pinned)
        yield from self._log(window, task, head)
        after, done = 0, False
        while not done:
            rows, done = window.read(POSTS, key, after)
            for after, dedupe_key, digest, payload in rows:
                if dedupe_key or payload:
                    item = pb.InboxItem.FromString(payload) if payload else None
                    post = pb.ArchivedPost(seq=after, dedupe_key=dedupe_key, digest=digest, item=item)
                    yield pb.ArchiveLine(post=post)

    def _source(self, window: Window, key: int, through: int) -> _Lines:
        hidden = window.rows(_HIDDEN_IDS, key)
        log = forks.stand_in(
            key, self._namespace, hidden[0][1] if hidden else _origin(window, key).id, through
        )
        return self._log(window, log, pb.ArchivedTask(hidden=True))

    def _log(self, window: Window, task: TaskRow, head: pb.ArchivedTask) -> _Lines:
        head.id = task.id
        if source := self._links.get(task.key):
            head.source = self._places[source[0]]
        head.blob_ids.extend(blob_id for _, blob_id in window.rows(blobs.USES, task.key))
        for blob_id in head.blob_ids:
            if blob_id not in self._blobs:
                yield from self._blob(blob_id)
        yield pb.ArchiveLine(task=head)
        yield from window.events(task)

    def _blob(self, blob_id: str) -> _Lines:
        self._blobs.add(blob_id)
        size = blobs.size_of(self._db, self._namespace, blob_id)
        for start, end in blobs.spans(pb.GetBlobRequest(), size):
            data = blobs.read_span(self._db, self._namespace, blob_id, start, end)
            yield pb.ArchiveLine(blob=pb.ArchivedBlob(id=blob_id, size=size, data=data))


def _origin(window: Window, key: int) -> Origin:
    if not (rows := window.rows(_ORIGINS, key)):
        raise UnreadableLog("A task has lost its origin; `noeta verify` names it")
    return Origin(*rows[0])
