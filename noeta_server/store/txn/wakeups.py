"""Telling this process's waiters of commits: followers of a task, and runners that watch their inboxes."""

import asyncio
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.rows import Name, TaskRow

_Listener = TypeVar("_Listener")
# The seq that some new events come after, and those events as the bytes of an EventPage.
Appended = tuple[int, bytes]
# A follower that falls further behind than this reads the database.
_HANDED_BYTES = 64 * 1024


@dataclass(eq=False)
class Follower:
    """Someone who waits on a task.

    To use it, clear `changed`, call `Store.outcome(..., follower)` or `Store.read_page`, wait on `changed`,
    and repeat.
    """

    # Whether to set `changed` for every new event, and not only when there may be an outcome.
    events: bool
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    name: Name | None = None
    # The first outcome that a commit handed over.
    outcome: pb.Outcome | None = None
    # The task may have an outcome that no commit handed over, so the database must be read.
    needs_read: bool = False
    # The task's `version` when it was last heard of.
    version: int = 0
    # Whether it stops at the task's outcome. A plain watch goes on until the task ends.
    to_outcome: bool = False
    # Where the log ended at this store's last commit to the task, and the events handed over on the way.
    log_end: int | None = None
    _handed: list[Appended] = field(default_factory=list)
    _handed_bytes: int = 0

    def hand_over(self, appended: Iterable[Appended], log_end: int) -> None:
        self.log_end = log_end
        for each in appended:
            self._handed.append(each)
            self._handed_bytes += len(each[1])
        if self._handed_bytes > _HANDED_BYTES:
            self._handed, self._handed_bytes = [], 0

    def take_events(self, after: int) -> pb.EventPage | None:
        """The events from `after` to `log_end`, or None unless all of them were handed over."""
        handed, self._handed, self._handed_bytes = self._handed, [], 0
        page = pb.EventPage.FromString(b"".join([payload for start, payload in handed if start >= after]))
        return page if after + len(page.events) == self.log_end else None

    def request_read(self) -> None:
        self.needs_read = True
        self.changed.set()


@dataclass(eq=False)
class InboxNotices:
    """News of posts to the tasks that one runner holds.

    Wait on `changed`, then call `take`. Only the newest notice for each task is kept.
    """

    changed: asyncio.Event = field(default_factory=asyncio.Event)
    newest: dict[str, pb.InboxWord] = field(default_factory=dict)

    def take(self) -> list[pb.InboxWord]:
        self.changed.clear()
        notices, self.newest = self.newest, {}
        return list(notices.values())


class Wakeups:
    def __init__(self) -> None:
        self.followers: dict[Name, set[Follower]] = {}
        self.runners: dict[Name, set[InboxNotices]] = {}
        # Tells other stores of the tasks that a commit changed and posted to, and whether any became ready.
        self.relay: Callable[[Collection[TaskRow], Collection[TaskRow], bool], None] | None = None

    def awaited(self) -> set[Follower]:
        """The followers that wait for an outcome."""
        return {each for followers in self.followers.values() for each in followers if each.to_outcome}

    @contextmanager
    def follow(self, caller: Caller, task_id: str = "", *, events: bool = False) -> Iterator[Follower]:
        """Follow a task. Without `task_id`, pass the follower to `Store.create` or `Store.post`."""
        follower = Follower(events)
        if task_id:
            follower.needs_read = True
            self.attach(follower, (caller.namespace, task_id))
        try:
            yield follower
        finally:
            if follower.name is not None:
                _leave(self.followers, follower.name, follower)
            # Giving it a name stops a commit that is still under way from attaching it.
            follower.name = ("", "")

    @contextmanager
    def inbox_notices(self, caller: Caller, runner: pb.RunnerIdentity) -> Iterator[InboxNotices]:
        """Collect notices of posts to the tasks that a runner holds."""
        name, notices = (caller.namespace, runner.id), InboxNotices()
        self.runners.setdefault(name, set()).add(notices)
        try:
            yield notices
        finally:
            _leave(self.runners, name, notices)

    def attach(self, follower: Follower, name: Name) -> None:
        if follower.name is None:
            follower.name = name
            self.followers.setdefault(name, set()).add(follower)

    def tell_holder(self, task: TaskRow) -> None:
        for notices in self.runners.get((task.namespace, task.runner_id or ""), ()):
            notices.newest[task.id] = task.inbox_notice()
            notices.changed.set()

    def tell_followers(
        self, task: TaskRow, appended: Iterable[Appended], closing: pb.Outcome | None, took_input: bool
    ) -> None:
        """Wake the followers that a task's change concerns.

        `closing` is the outcome in the task's last event, if this commit wrote that event and it ends a turn.
        """
        if task.status == pb.TASK_STATUS_WAITING and task.may_need_person:
            for ancestor in task.ancestors():
                for follower in self.followers.get((task.namespace, ancestor), ()):
                    follower.request_read()
        for follower in self.followers.get((task.namespace, task.id), ()):
            first, follower.version = not follower.version, task.version
            if follower.events:
                follower.hand_over(appended, task.last_seq)
            if task.status == pb.TASK_STATUS_RUNNING and not task.children:
                # This is the usual commit, and it cannot give the task an outcome.
                if follower.events:
                    follower.changed.set()
            elif task.ended or (task.turn_closed and not task.children and not task.open_requests):
                follower.outcome = follower.outcome or closing
                follower.request_read()
            elif task.blocked or (
                not task.unread
                and (
                    (
                        task.status == pb.TASK_STATUS_WAITING
                        and (task.open_requests or task.children or task.stalled)
                    )
                    or (task.children and (took_input or first))
                )
            ):
                follower.request_read()
            elif follower.events:
                follower.changed.set()


def _leave(listeners: dict[Name, set[_Listener]], name: Name, listener: _Listener) -> None:
    listeners[name].remove(listener)
    if not listeners[name]:
        del listeners[name]
