"""One log of an import: each line is checked as it is stored."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field

from google.protobuf.message import Message

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import NAME_BYTES
from noeta_client.errors import InvalidRequest
from noeta_server.kernel.task.check import LogChecker
from noeta_server.store.db import tables
from noeta_server.store.db.statements import insert_into
from noeta_server.store.tasks import applying, dismissals, ledgers
from noeta_server.store.tasks.records import blobs, forks, logs, origins, successors, transitions
from noeta_server.store.tasks.records.origins import Origin
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import path_step

_ADD_POST = insert_into(tables.inbox)


@dataclass
class Earlier:
    """The logs that have been read from the file so far."""

    # The id and length of each log, in the order of their keys.
    logs: list[tuple[str, int]] = field(default_factory=list)
    # The origins of the logs that are not hidden, by task id.
    origins: dict[str, Origin] = field(default_factory=dict)
    # The version of each task that has one, by task id.
    versions: dict[str, str] = field(default_factory=dict)


class StagedLog:
    def __init__(
        self, batch: Batch, namespace: str, earlier: Earlier, head: pb.ArchivedTask, *, bare: bool
    ) -> None:
        self._batch, self._earlier, self._head, self._bare = batch, earlier, head, bare
        self.task = forks.stand_in(len(earlier.logs) + 1, namespace, head.id, 0)
        self.created = pb.TaskCreated()
        # Of a bare log: the blobs that it names, and whether it is of no use without each.
        self.named_blobs: dict[str, bool] = {}
        self._checker, self._hash = LogChecker(), hashlib.sha256()
        # Events that have the same time, which will share a stored row as the events of one append do.
        self._row: list[pb.Event] = []
        self._row_at = 0.0
        self._posted = 0
        # The dedupe keys seen so far. They are hashed, since a key may be as long as its line.
        self._post_keys: set[bytes] = set()
        for blob_id in head.blob_ids:
            blobs.size_of(batch.db, namespace, blob_id)
        blobs.tie(batch, self.task, head.blob_ids)

    def add_event(self, recorded: pb.Recorded) -> None:
        task, event = self.task, recorded.event
        if self._posted:
            raise InvalidRequest("a task's events must come before its posts")
        if broken := self._checker.feed(recorded):
            raise InvalidRequest(f"{broken[0].rule}: {broken[0].detail}")
        kind = event.WhichOneof("type")
        if kind == "task_created":
            event.task_created.namespace = "" if task.namespace == "default" else task.namespace
            self.created = event.task_created
            successors.place_in_line(task, self.created)
        else:
            if kind == "input_taken":
                task.inbox_seq = max(task.inbox_seq, event.input_taken.through)
            applying.check(task, [event], may_end=True)
            task.inbox_taken = task.inbox_seq
        if self._bare:
            self._hash.update(recorded.SerializeToString(deterministic=True))
            for blob_id, needed in _blobs_in(event):
                self.named_blobs[blob_id] = needed or self.named_blobs.get(blob_id, False)
        if recorded.at != self._row_at or recorded.transitions:
            self.write_row()
            task.transitions = transitions.encode(recorded.transitions)
            if len(task.transitions) > transitions.MOST_BYTES:
                raise InvalidRequest(f"an event's transitions may take {transitions.MOST_BYTES:,} bytes")
        self._row.append(event)
        self._row_at = recorded.at
        # A replay applies a Waiting event only if it is the last of its row, so the row ends here.
        if kind in ("task_created", "waiting"):
            self.write_row()

    def write_row(self) -> None:
        if self._row:
            self._batch.now = self._row_at
            logs.write(self._batch, self.task, self._row)
            self._batch.now, self._row = 0.0, []

    def add_post(self, post: pb.ArchivedPost) -> None:
        task, unread = self.task, post.HasField("item")
        if unread:
            fits = post.seq == post.item.seq == task.inbox_seq + 1
        else:
            fits = self._posted < post.seq <= task.inbox_taken
        if self._head.hidden or not fits:
            raise InvalidRequest(f"inbox item {post.seq} is out of place")
        key = post.dedupe_key.encode()
        hashed = hashlib.sha256(key).digest()
        if key and hashed in self._post_keys:
            raise InvalidRequest(f"the key {post.dedupe_key!r} is used twice")
        self._posted, task.inbox_seq = post.seq, task.inbox_seq + unread
        self._post_keys.add(hashed)
        if post.dedupe_key == dismissals.KEY:
            task.attended = True
        payload = post.item.SerializeToString() if unread else None
        line = task.first_id if key else None
        self._batch.db.defer(_ADD_POST, (task.key, post.seq, key or None, post.digest or None, payload, line))

    def close(self) -> None:
        self.write_row()
        task, created = self.task, self.created
        if not task.last_seq:
            raise InvalidRequest(f"task {task.id} has no events")
        task.id = task.id or derive(task.namespace, created.dedupe_key or self._hash.hexdigest())
        if created.history_from and not created.history_through:
            raise InvalidRequest("history_from needs history_through")
        if not self._bare and (created.history_from or self._head.source):
            self._link_source()
        if self._head.hidden:
            forks.hide(self._batch, task)
        else:
            self._add_origin()
        self._earlier.logs.append((task.id, task.last_seq))

    def _link_source(self) -> None:
        task, created, key, earlier = self.task, self.created, self._head.source, self._earlier.logs
        source_id, length = earlier[key - 1] if 0 < key <= len(earlier) else (None, 0)
        through = created.history_through
        if created.history_from != source_id or source_id == task.id or through > length:
            raise InvalidRequest(f"the log that task {task.id} continues does not come before it")
        forks.check_distinct(self._batch, task.namespace, task.id, key)
        forks.link(self._batch, task.key, key, through)

    def _add_origin(self) -> None:
        known, task, created, head = self._earlier.origins, self.task, self.created, self._head
        if task.id in known:
            raise InvalidRequest(f"task {task.id} is in the file twice")
        inherited = None
        if created.parent_id:
            parent = known.get(created.parent_id)
            if parent is None:
                tree = created.root_id or created.parent_id
                raise InvalidRequest(f"this task's parent is missing; use `noeta export {tree}` for its tree")
            task.parent_id, task.lineage = parent.id, parent.lineage + path_step(parent.id)
            task.root_id, inherited = task.ancestors()[0], parent.budgets
        if created.root_id != (task.root_id or ""):
            raise InvalidRequest(f"the root_id of task {task.id} is not the root of its tree")
        task.digest, task.epoch = head.digest or None, head.epoch
        ledgers.start(task, created, inherited)
        known[task.id] = origins.record(self._batch, task, by_model=head.by_model)
        if len(head.version.encode()) > NAME_BYTES or "\0" in head.version:
            raise InvalidRequest(f"the version of task {task.id} is too long, or contains a NUL")
        if head.version:
            self._earlier.versions[task.id] = head.version
            known[task.id] = known[task.id]._replace(pinned_to=head.version if head.pinned else None)


def _blobs_in(message: Message) -> Iterator[tuple[str, bool]]:
    if isinstance(message, pb.Image | pb.Document | pb.ToolResult | pb.StepFinished) and message.blob_id:
        yield message.blob_id, not isinstance(message, pb.ToolResult)
    for described, value in message.ListFields():
        for each in value if described.is_repeated else [value]:
            if isinstance(each, Message):
                yield from _blobs_in(each)
