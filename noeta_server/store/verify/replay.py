"""Deriving a task's rows from its log and inbox, by running the store's append code on a scratch database."""

from collections.abc import Iterable
from itertools import islice

from google.protobuf.message import DecodeError
from sqlalchemy import Connection

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest, UnreadableLog
from noeta_server.kernel.task.check import LogChecker, Violation
from noeta_server.store.tasks import applying, creation, ledgers
from noeta_server.store.tasks.delivery import inbox, pending
from noeta_server.store.tasks.placement import lifecycle
from noeta_server.store.tasks.records import pages, terms
from noeta_server.store.tasks.records.origins import Origin
from noeta_server.store.tasks.records.stepping import INBOX, LOG, Window
from noeta_server.store.tasks.tallies.counting import LogCount
from noeta_server.store.txn.batch import scratch_batch
from noeta_server.store.txn.identity_map import IdentityMap
from noeta_server.store.txn.rows import TaskRow, path_step
from noeta_server.store.verify.recount import Recount

_MOST_VIOLATIONS = 90
# Once a log breaks one of these rules, it cannot say what the rows should be.
_FATAL_RULES = ("gap", "created_first", "after_end", "inbox_order")


class _Alone(IdentityMap):
    def find(self, namespace: str, task_id: str) -> TaskRow | None:
        """A replay has no rows but its task's own, so there is no need to look for relatives."""
        return self._rows.get((namespace, task_id))


class Replay:
    """One task's replay. It can go on in a later transaction, since logs and inboxes only grow.

    A scratch database holds one replay at a time, and nothing in it is ever committed.
    """

    def __init__(self, scratch: Connection, origin: Origin) -> None:
        scratch.connection.rollback()
        self.origin = origin
        self.batch = scratch_batch(scratch)
        self.batch.tasks = _Alone(self.batch.db)
        # This placeholder is replaced once TaskCreated has been read.
        self.task = TaskRow(origin.key, origin.namespace, origin.id, "", "", False, 0.0)
        self.violations: list[Violation] = []
        # False once the log is too damaged to say what the rows should be.
        self.derivable = True
        self.ending: pb.TaskEnded | None = None
        self.events = 0
        # The text whose words find the task.
        self.searched = ""
        self.counted = LogCount()
        # The inbox seq of the newest resume.
        self._resume_seq = 0
        # When the newest event and the newest item were written.
        self.logged_at = self.posted_at = 0.0
        self._checker = LogChecker()
        self._after = 0
        self._recount: Recount | None = None

    @property
    def has_unread_resume(self) -> bool:
        return self._resume_seq > self.task.inbox_taken

    def step(self, window: Window) -> bool:
        """Replay a little more. Returns whether that was all that the window's snapshot holds."""
        rows, done = window.read(LOG, self.task.key, self._after)
        for row in rows:
            self._append(*row)
        if done and not self._after:
            self._fail(0, "no_log", "the task has no events")
        if done and self.derivable:
            rows, done = window.read(INBOX, self.task.key, self.task.inbox_seq)
            for seq, payload in rows:
                self._unread(seq, payload)
        if done and self.derivable and self._recount is not None:
            try:
                done = self._recount.step(window.db)
            except UnreadableLog:
                self._fail(0, "unreadable", "its budget counts a descendant whose log is damaged")
        if not done:
            # This flush only bounds the memory that a long replay uses.
            self.batch.db.flush()
        return done

    def _note(self, violations: Iterable[Violation]) -> None:
        self.violations += islice(violations, _MOST_VIOLATIONS - len(self.violations))

    def _fail(self, seq: int, rule: str, detail: str) -> None:
        if self.derivable:
            self._note([Violation(seq, rule, detail)])
        self.derivable = False

    def _append(
        self, last_seq: int, version: int, epoch: int, withheld: bytes | None, payload: bytes
    ) -> None:
        first, self._after = self._after + 1, last_seq
        try:
            page = pages.decode(self.task, [(version, payload)]).events[:]
        except UnreadableLog as error:
            return self._fail(first, "unreadable", str(error))
        if not page or page[-1].seq != last_seq:
            self._fail(last_seq, "unreadable", f"the row for event {last_seq} does not end with that event")
        if epoch < self.task.epoch:
            self._note([Violation(first, "epoch_order", f"epoch {epoch} wrote after {self.task.epoch}")])
        for recorded in page:
            if broken := self._checker.feed(recorded):
                self._note(broken)
                self.derivable = self.derivable and not any(each.rule in _FATAL_RULES for each in broken)
            if self.derivable:
                self._apply(recorded, closes=recorded.seq == last_seq and not withheld)
        self.counted.read(page)
        self.events += len(page)
        self.task.epoch = max(self.task.epoch, epoch)
        return None

    def _apply(self, recorded: pb.Recorded, *, closes: bool) -> None:
        batch, task, event = self.batch, self.task, recorded.event
        kind = event.WhichOneof("type")
        if kind == "input_taken":
            for item in event.input_taken.items:
                if item.seq > task.inbox_seq:
                    self._post(item)
        batch.now = self.logged_at = recorded.at
        if kind == "task_created":
            return self._create(event.task_created)
        try:
            checked = applying.check(task, [event], may_end=True)
        except InvalidRequest as error:
            return self._fail(recorded.seq, "invalid_event", str(error))
        applying.record(batch, task, checked)
        task.last_seq = recorded.seq
        lifecycle.make_ready(batch, task)
        version = event.waiting.blocked.version
        task.blocked_by = path_step(version) if version else None
        if closes:
            applying.settle(batch, task, checked[0])
        if task.ended:
            self.ending = event.task_ended
        return None

    def _create(self, created: pb.TaskCreated) -> None:
        origin = self.origin
        task = self.task = creation.new_row(self.batch, origin.key, origin.namespace, origin.id, created)
        task.parent_id = created.parent_id or None
        task.lineage, task.digest, task.last_seq = origin.lineage, origin.digest, 1
        ledgers.start(task, created)
        task.budgets = origin.budgets
        self.searched = (task.title or b"").decode()
        self._recount = Recount(task) if task.ledger else None
        if created.history_from:
            lifecycle.make_ready(self.batch, task)

    def _unread(self, seq: int, payload: bytes | None) -> None:
        try:
            item = pb.InboxItem.FromString(payload or b"")
        except DecodeError:
            item = pb.InboxItem()
        if item.seq == seq == self.task.inbox_seq + 1:
            self._post(item)
        else:
            lost = self.task.inbox_seq + 1
            self._fail(0, "inbox_lost", f"inbox item {lost} is neither in the log nor readable in the inbox")

    def _post(self, item: pb.InboxItem) -> None:
        batch, task = self.batch, self.task
        batch.now = self.posted_at = item.at
        request_id = item.body.answer.request_id
        if request_id and (asked := pending.find(batch, task, request_id)):
            # The log does not say when an answer came, so its call may have closed the request by now.
            task.open_requests += asked.open is None
            pending.close(batch, task, [request_id], answered=item.by != inbox.BY_DEADLINE)
        if item.body.HasField("resume"):
            self._resume_seq = item.seq
        if task.title is None and item.body.HasField("message"):
            self.searched = terms.searched_text(item.body.message)
        inbox.add(batch, task, item.body, by=item.by)
