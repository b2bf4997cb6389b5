"""In-process word of commits, for whoever waits on a task or on a runner's inboxes."""

import asyncio
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.rows import Name, TaskRow

_Listener = TypeVar("_Listener")


@dataclass(eq=False)
class Follower:
    """Clear `changed`, call `Store.outcome(..., follower)` or `Store.read_page`, wait on it, and repeat."""

    # Stir for every new event, and not only when there may be an outcome.
    events: bool
    changed: asyncio.Event = field(default_factory=asyncio.Event)
    name: Name | None = None
    # The first outcome that a commit handed over.
    outcome: pb.Outcome | None = None
    # Only a read can tell whether there is an outcome.
    in_doubt: bool = False
    # The task's `version` when it was last heard of.
    version: int = 0

    def doubt(self) -> None:
        self.in_doubt = True
        self.changed.set()


@dataclass(eq=False)
class Words:
    """Wait on `changed`, then `take()`. Only the newest word about each task is kept."""

    changed: asyncio.Event = field(default_factory=asyncio.Event)
    newest: dict[str, pb.InboxWord] = field(default_factory=dict)

    def take(self) -> list[pb.InboxWord]:
        self.changed.clear()
        words, self.newest = self.newest, {}
        return list(words.values())


class Wakeups:
    def __init__(self) -> None:
        self.followers: dict[Name, set[Follower]] = {}
        self.runners: dict[Name, set[Words]] = {}
        # Tells other stores of the tasks that a commit changed and posted to, and whether any became ready.
        self.relay: Callable[[Collection[TaskRow], Collection[TaskRow], bool], None] | None = None

    @contextmanager
    def follow(self, caller: Caller, task_id: str = "", *, events: bool = False) -> Iterator[Follower]:
        """Follow a task. Without `task_id`, pass the follower to `Store.create` or `Store.post`."""
        follower = Follower(events)
        if task_id:
            follower.in_doubt = True
            self.attach(follower, (caller.namespace, task_id))
        try:
            yield follower
        finally:
            if follower.name is not None:
                _leave(self.followers, follower.name, follower)
            # A commit that is still under way must not attach it.
            follower.name = ("", "")

    @contextmanager
    def words(self, caller: Caller, runner: pb.RunnerIdentity) -> Iterator[Words]:
        """Hear of posts to the tasks that a runner holds."""
        name, words = (caller.namespace, runner.id), Words()
        self.runners.setdefault(name, set()).add(words)
        try:
            yield words
        finally:
            _leave(self.runners, name, words)

    def attach(self, follower: Follower, name: Name) -> None:
        if follower.name is None:
            follower.name = name
            self.followers.setdefault(name, set()).add(follower)

    def tell_holder(self, task: TaskRow) -> None:
        for words in self.runners.get((task.namespace, task.runner_id or ""), ()):
            words.newest[task.id] = task.word()
            words.changed.set()

    def tell_followers(self, task: TaskRow, closing: pb.Outcome | None, took_input: bool) -> None:
        """`closing` is what the task's last event says, if this commit wrote it and it ends a turn."""
        if task.may_need_person and task.status == pb.TASK_STATUS_WAITING:
            for ancestor in task.ancestors():
                for follower in self.followers.get((task.namespace, ancestor), ()):
                    follower.doubt()
        for follower in self.followers.get((task.namespace, task.id), ()):
            first, follower.version = not follower.version, task.version
            if task.ended or (task.turn_closed and not task.children and not task.open_requests):
                follower.outcome = follower.outcome or closing
                follower.doubt()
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
                follower.doubt()
            elif follower.events:
                follower.changed.set()


def _leave(listeners: dict[Name, set[_Listener]], name: Name, listener: _Listener) -> None:
    listeners[name].remove(listener)
    if not listeners[name]:
        del listeners[name]
