"""The cursor behind Create, Post and Watch. It holds one page at most, and commits wake it."""

import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, aclosing
from typing import Any, TypeVar

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_client.contract.own_reply import Reply
from noeta_server.rpc.streaming import streams
from noeta_server.rpc.streaming.live import Backlog, LiveFeed, LiveHub
from noeta_server.store import Caller, Follower, Store

_Response = TypeVar("_Response", pb.CreateResponse, pb.PostResponse, pb.WatchResponse)
_Request = pb.CreateRequest | pb.PostRequest | pb.WatchRequest
_Write = Callable[[Follower | None], Awaitable[pb.Accepted]]
# An update is the name and the value of the one field to set in a response.
_Update = dict[str, Any]
# Pages are small because watches are many, and each one that stalls keeps a page in memory.
_PAGE_BYTES = MIB // 4


class Following:
    def __init__(self, store: Store, open_streams: streams.Streams, live: LiveHub) -> None:
        self._store = store
        self._streams = open_streams
        self._live = live

    async def stream(
        self,
        response: type[_Response],
        request: _Request,
        caller: Caller,
        write: _Write | None = None,
        *,
        steady_heartbeats: bool = False,
    ) -> AsyncGenerator[_Response]:
        """Acknowledge `write` and follow its task; with no `write`, follow the task that a watch names.

        A reader who is shown few of the updates needs `steady_heartbeats`, which do not wait for idleness.
        """
        update: _Update
        if write and not request.follow:
            update = {"accepted": await write(None)}
            yield response(**update)
            return
        task_id, after = (request.task_id, request.after_seq) if type(request) is pb.WatchRequest else ("", 0)
        reply = Reply() if write and request.follow == pb.FOLLOW_REPLY else None
        steady = steady_heartbeats or reply is not None
        while True:
            async with aclosing(self._follow(request, caller, task_id, after, write, steady)) as updates:
                async for update in updates:
                    later = update["outcome"].continued_as if "outcome" in update else ""
                    if later and (reply or request.follow == pb.FOLLOW_OUTCOME):
                        break
                    if reply is None:
                        yield response(**update)
                    elif update := reply.pick(update) or {}:
                        yield response(**update)
                        if "outcome" in update:
                            return
                    update = {}  # An idle stream must not keep its last page.
                else:
                    return
            if reply:
                reply.go_on_in_successor()
            task_id, after, write = await self._store.newest_id(caller, later), 0, None

    async def _follow(
        self, request: _Request, caller: Caller, task_id: str, after: int, write: _Write | None, steady: bool
    ) -> AsyncGenerator[_Update]:
        """The updates of one task. A `write` says which task that is, and where to start."""
        events = request.follow != pb.FOLLOW_OUTCOME
        with ExitStack() as subscriptions:
            follower = subscriptions.enter_context(self._store.wakeups.follow(caller, task_id, events=events))
            follower.to_outcome = bool(request.follow)
            if write:
                accepted = await write(follower)
                task_id, after = accepted.task_id, accepted.after_seq
                if accepted.repeat and request.follow == pb.FOLLOW_REPLY:
                    # The reply may be anywhere in the log by now.
                    after = 0
            cursor = _Cursor(self._store, caller, task_id, after, follower, bool(request.follow))
            if events and request.live_text:
                backlog = Backlog(follower.changed.set)
                subscriptions.enter_context(self._live.subscribe(caller.namespace, task_id, backlog))
                cursor.feed = LiveFeed(task_id, backlog, after if write else None)
            heartbeat_at = 0.0
            if write:
                yield {"accepted": accepted}
                heartbeat_at = time.monotonic() + streams.HEARTBEAT_S
            while True:
                async for update in cursor.catch_up():
                    yield update
                    if not steady:
                        heartbeat_at = time.monotonic() + streams.HEARTBEAT_S
                update = {}  # An idle stream must not keep its last page.
                if cursor.finished:
                    return
                if time.monotonic() >= heartbeat_at:
                    yield {"heartbeat": pb.Heartbeat()}
                    heartbeat_at = time.monotonic() + streams.HEARTBEAT_S
                await self._streams.wait(follower.changed, heartbeat_at - time.monotonic())


class _Cursor:
    """One stream's place in a log."""

    def __init__(
        self, store: Store, caller: Caller, task_id: str, after: int, follower: Follower, to_outcome: bool
    ) -> None:
        self._store = store
        self._caller = caller
        self._task_id = task_id
        self._after = after
        self._follower = follower
        self._to_outcome = to_outcome
        self._version_read = -1
        self.feed: LiveFeed | None = None
        self.finished = False

    async def catch_up(self) -> AsyncIterator[_Update]:
        """Yield every update that the stream has yet to send."""
        follower = self._follower
        texts = self._live_text()
        for text in texts:
            yield text
        if texts and follower.version == self._version_read and not follower.needs_read:
            # Live text alone needs no read of the database.
            return
        self._version_read = follower.version
        outcome = None
        # This store's commits hand over their events. News from anywhere else comes as a need to read.
        handed_all = not follower.needs_read or (self._to_outcome and follower.outcome is not None)
        if self._to_outcome:
            outcome = await self._store.outcome(self._caller, self._task_id, follower)
        else:
            follower.needs_read = False
        # A deleted task that has a successor has an outcome, but no events.
        more = follower.events and (outcome is None or outcome.last_seq > 0)
        while more:
            parts, more = await self._next_page(outcome, handed_all)
            for part in parts:
                yield {"page" if isinstance(part, pb.EventPage) else "live_text": part}
        if outcome is not None:
            self.finished = True
            yield {"outcome": outcome}
        elif not self.finished:
            for text in self._live_text():
                yield text

    async def _next_page(
        self, outcome: pb.Outcome | None, handed_all: bool
    ) -> tuple[list[pb.EventPage | pb.LiveText], bool]:
        """Return the next page, with any live text that belongs inside it, and whether more pages follow."""
        through = None if outcome is None else outcome.last_seq
        page = self._follower.take_events(self._after)
        if page is not None and handed_all:
            log_end, ended = self._after + len(page.events), False
            if through is not None:
                del page.events[max(through - self._after, 0) :]
        else:
            task, page, _ = await self._store.read_page(
                self._caller, self._task_id, self._after, through, size=_PAGE_BYTES
            )
            log_end, ended = task.last_seq, task.ended
        self._after += len(page.events)
        more = self._after < (through or log_end)
        self.finished = ended and not more and not self._to_outcome
        if self.feed is not None:
            return list(self.feed.around(page, log_end)), more
        return [page] if page.events else [], more

    def _live_text(self) -> list[_Update]:
        return [{"live_text": text} for text in self.feed.take(self._after)] if self.feed else []
