"""One claimed task's log: stage results, commit them with an intent, and hear of cancels."""

import asyncio
import contextlib
import inspect
import itertools
import weakref
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from types import TracebackType
from typing import Any, Generic, TypeVar

from noeta_client import v1 as pb
from noeta_client.contract.tracing import current_traceparent
from noeta_client.errors import ClaimLost, Forbidden, InvalidRequest, NoetaError, TooLarge, from_failure
from noeta_server.kernel.task.events import Results, input_taken, notice
from noeta_server.kernel.task.state import TaskState
from noeta_server.runner.appender import Append, Appender
from noeta_server.runner.link import Link
from noeta_server.runner.scrubber import Scrubber
from noeta_server.runner.stops import Interrupted
from noeta_server.telemetry import tracing

_T = TypeVar("_T")
_State = TypeVar("_State", bound=TaskState)
# Work that takes longer than this stops sharing its append with the previous step's result.
_PROMPT_S = 0.02
_encode = pb.Event.SerializeToString


class ClaimedLog(Generic[_State]):
    """`state` is the fold of everything committed or staged.

    An intent is folded only once it commits, because the store may withhold it. So nothing may be
    staged while one is in flight: code that runs beside other code of the same task takes `lock`.
    """

    # A shorter wait for a retry is spent on the claim, since giving the task back would cost more.
    hold_s = 2.0
    # Whether the runner remembers the task while it waits, to save folding and replaying its log again.
    keeps_state = True
    # Set by `load`.
    state: _State
    _apply: Callable[[_State, pb.Event], None] | None = None
    _limits: pb.LimitReport | None = None

    def __init__(self, claimed: pb.ClaimedTask, link: Link, appender: Appender) -> None:
        self.task_id, self.epoch = claimed.task_id, claimed.epoch
        self.link = link
        self.committed = claimed.last_seq
        self.held = True
        self.draining = False
        self.committing = False
        # How many calls to a model the task has in flight.
        self.model_calls = 0
        self.staged: list[bytes] = []
        self.posts: list[pb.NewPost] = []
        self.unread: list[pb.InboxItem] = claimed.unread.items[:]
        # The newest inbox seq heard of, which may be past `unread`.
        self.inbox_last = claimed.unread.last_seq
        self.lock = asyncio.Lock()
        # Set when something may have changed for a task that waits on its claim.
        self.changed = asyncio.Event()
        self.after_commit: Callable[[], None] | None = None
        self.driver: asyncio.Task[None] | None = None
        self.scrubber = Scrubber()
        self._secrets: dict[int, Mapping[str, str]] = {}
        self._appender = appender
        self._number = 0
        self._cancel_seq = 0
        self.interruptible = _Interruptible(self)
        self._failure: NoetaError | None = None

    def load(self, state: _State, apply: Callable[[_State, pb.Event], None]) -> None:
        self.state, self._apply = state, apply

    @property
    def is_folded(self) -> bool:
        """Whether `state` can be trusted."""
        return self._apply is not None

    def lease(self) -> pb.Lease:
        return pb.Lease(task_id=self.task_id, epoch=self.epoch)

    @property
    def secrets(self) -> Mapping[str, str]:
        """Those of the scope in force. They are fetched before each effect starts."""
        seq = self.state.scope.secrets_seq
        return {} if seq is None else self._secrets[seq]

    @property
    def lacks_secrets(self) -> bool:
        return (seq := self.state.scope.secrets_seq) is not None and seq not in self._secrets

    async def fetch_secrets(self) -> None:
        if self.lacks_secrets:
            seq = self.state.scope.secrets_seq or 0
            request = pb.GetSecretsRequest(lease=self.lease(), seq=seq)
            found = dict((await self.link.call(self.link.claims.GetSecrets, request)).secrets)
            self.scrubber.learn(found.values())
            self._secrets[seq] = found

    @cached_property
    def call_numbers(self) -> Iterator[int]:
        return itertools.count(1)

    def limit_report(self) -> pb.LimitReport:
        """What the next commit will tell the limits on models."""
        self._limits = self._limits or pb.LimitReport()
        return self._limits

    async def wait_for_limit(self, model: str) -> None:
        """Give the claim back until the model has room. It is kept if the task can go on after all."""
        self.limit_report().wait_for = model
        await self.commit()

    def stage(self, results: Iterable[pb.Event]) -> None:
        for event in results:
            if self._secrets:
                self.scrubber.event(event)
            self.staged.append(_encode(event))
            self._fold(event)

    def stage_results(self, results: Results) -> None:
        self.stage(results.events)
        if results.posts:
            self.posts += results.posts

    def _fold(self, event: pb.Event) -> None:
        if apply := self._apply:
            try:
                apply(self.state, event)
            except BaseException:
                # The state is half changed, so nothing more can be folded into it.
                self._apply = None
                raise

    async def commit(
        self,
        intent: Sequence[pb.Event] = (),
        *,
        children: Sequence[pb.NewChild] = (),
        keep_claim: bool = False,
        side_call: pb.ModelCalled | None = None,
        successor: pb.NewSuccessor | None = None,
        call: pb.PlannedCall | None = None,
    ) -> pb.AppendResult:
        """Make the staged results durable, and the intent too unless the result says `withheld`."""
        self.check()
        results, self.staged = self.staged, []
        if self._secrets:
            for event in intent:
                self.scrubber.event(event)
        rest, leaves = None, False
        if children or keep_claim or side_call or self.posts or successor or call or self._limits:
            posts, self.posts = self.posts, []
            rest = pb.AppendEntry(
                children=children,
                keep_claim=keep_claim,
                posts=posts,
                side_call=side_call.model if side_call else "",
                side_call_has_list_price=bool(side_call and side_call.has_list_price),
                successor=successor,
            )
            if self.scrubber:
                self.scrubber.message(rest)
            if call:
                self.limit_report().call.CopyFrom(call)
            if limits := self._limits:
                rest.limits.CopyFrom(limits)
                self._limits, leaves = None, bool(limits.wait_for)
            self._pass_on_scope(rest)
            if tracing.spans:
                for child in rest.children:
                    child.traceparent = current_traceparent()
        self.committing = True
        try:
            result = await self._submit(results, intent, rest)
            if rest is not None and rest.posts and _is_refused(result):
                # A post that users' code got wrong must not cost the results that travel with it.
                self.stage(await self._post_one_by_one(rest.posts))
                results, self.staged = results + self.staged, []
                del rest.posts[:]
                result = await self._submit(results, intent, rest)
        finally:
            self.committing = False
        self._absorb(result, intent, leaves)
        return result

    def _pass_on_scope(self, entry: pb.AppendEntry) -> None:
        heirs: list[pb.NewChild | pb.NewSuccessor] = [*entry.children]
        if entry.HasField("successor"):
            heirs.append(entry.successor)
        for heir in heirs:
            heir.context_json = self.state.scope.context_json
            if (seq := self.state.scope.secrets_seq) is not None:
                heir.secrets_seq = seq

    def _submit(
        self, results: list[bytes], intent: Sequence[pb.Event], rest: pb.AppendEntry | None
    ) -> Awaitable[pb.AppendResult]:
        self._number += 1
        entry = Append(
            self.task_id, self.epoch, self._number, self.committed, results, [*map(_encode, intent)]
        )
        if rest is not None:
            entry.rest = rest.SerializeToString()
        return self._appender.submit(entry)

    async def _post_one_by_one(self, posts: Iterable[pb.NewPost]) -> list[pb.Event]:
        """Return a notice for each post that the store refuses."""
        results = [await self._submit([], (), pb.AppendEntry(posts=[post])) for post in posts]
        return [
            notice(f"A post was not delivered: {result.failure.message}", "post_refused")
            for result in results
            if result.HasField("failure")
        ]

    def _absorb(self, result: pb.AppendResult, intent: Sequence[pb.Event], leaves: bool) -> None:
        if result.HasField("failure"):
            self._failure = from_failure(result.failure)
            raise self._failure
        self.committed, self.held = result.last_seq, result.held
        if not result.withheld:
            for event in intent:
                self._fold(event)
        if result.HasField("unread"):
            self.unread = result.unread.items[:]
            cancels = (item.seq for item in self.unread if item.body.HasField("cancel"))
            self.note_inbox(pb.InboxWord(last_seq=result.unread.last_seq, cancel_seq=max(cancels, default=0)))
        if not (self.held or leaves or (intent and not result.withheld and _gives_back(intent[-1]))):
            self._failure = ClaimLost(f"task {self.task_id} was claimed by another runner")
            raise self._failure
        if self.after_commit is not None:
            self.after_commit()

    def before_unsafe_effect(self) -> None:
        """Called ahead of the intent of an effect that a crash would leave unknown."""

    def before_ending(self) -> None:
        """Called when a workflow's function has ended. Setting `draining` leaves the end to another claim."""

    def check(self) -> None:
        """Raise again what a commit raised, in case users' code has swallowed it.

        The state may by then hold results that the log does not, so it must be neither built on nor kept.
        """
        if self._failure is not None:
            raise self._failure

    async def commit_aside(
        self,
        results: Iterable[pb.Event] = (),
        intent: Sequence[pb.Event] = (),
        children: Sequence[pb.NewChild] = (),
        side_call: pb.ModelCalled | None = None,
        call: pb.PlannedCall | None = None,
    ) -> pb.AppendResult:
        """Commit from inside an effect. Interrupting the effect leaves the commit to finish."""

        async def locked() -> pb.AppendResult:
            async with self.lock:
                self.stage(results)
                return await self.commit(intent, children=children, side_call=side_call, call=call)

        return await asyncio.shield(locked())

    async def while_preparing(self, work: Awaitable[_T]) -> _T:
        """Await work for the next step. A cancel interrupts it. If it is slow, staged results go first."""
        flushes: list[asyncio.Future[pb.AppendResult]] = []
        timer = asyncio.get_running_loop().call_later(
            _PROMPT_S,
            lambda: flushes.append(asyncio.ensure_future(self.commit_aside())) if self.staged else None,
        )
        try:
            with self.interruptible:
                return await work
        finally:
            timer.cancel()
            if inspect.iscoroutine(work):
                work.close()
            for flush in flushes:
                await flush

    async def catch_up(self, take: Callable[[list[pb.InboxItem]], Awaitable[None]] | None = None) -> None:
        """Commit any posts, and stage every inbox item heard of so far: by `take`, or else as they are."""
        # Leaving the fetch to the next step's commit would make a steering message miss that step.
        known = self.inbox_last
        while self.posts or self.unread or self.state.inbox_through < known:
            items, self.unread = [item for item in self.unread if item.seq > self.state.inbox_through], []
            if not items:
                await self.commit()
            elif take is None:
                self.stage((input_taken(items),))
            else:
                await take(items)

    async def settle(self) -> None:
        """Wait out any commit that an interrupted effect left in flight."""
        await asyncio.sleep(0)
        async with self.lock:
            self.check()

    async def wait_until(self, ready: Callable[[], object], timeout_s: float | None = None) -> None:
        """Wait until `ready()` or the timeout. `ready` is asked whenever `changed` is set."""
        if timeout_s is None:
            while not ready():
                self.changed.clear()
                await self.changed.wait()
        else:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    await self.wait_until(ready)

    @property
    def has_input(self) -> bool:
        return self.inbox_last > self.state.inbox_through

    @property
    def cancel_unread(self) -> bool:
        return self._cancel_seq > 0 and self.is_folded and self._cancel_seq > self.state.inbox_through

    def note_inbox(self, word: pb.InboxWord) -> None:
        self.inbox_last = max(self.inbox_last, word.last_seq)
        self._cancel_seq = max(self._cancel_seq, word.cancel_seq)
        self.changed.set()
        if self.cancel_unread:
            self.interruptible.interrupt()


class _Interruptible:
    """`with log.interruptible:` marks code that a cancel of the task ends, by raising Interrupted."""

    def __init__(self, log: ClaimedLog[Any]) -> None:
        # A cycle would keep every finished task's log until the next full collection.
        self._log = weakref.proxy(log)
        self._inside = self._interrupted = False

    def interrupt(self) -> None:
        if self._inside and not self._interrupted and (driver := self._log.driver) is not None:
            self._interrupted = True
            driver.cancel()

    def __enter__(self) -> None:
        if self._log.cancel_unread:
            raise Interrupted
        self._inside = True

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, _: TracebackType | None
    ) -> None:
        self._inside = False
        if (driver := self._log.driver) is None or not driver.cancelling():
            return
        interrupted, self._interrupted = self._interrupted, False
        if not interrupted or driver.uncancel():
            # The runner is stopping or has lost the claim, even if the effect managed to return.
            raise asyncio.CancelledError
        if kind is asyncio.CancelledError:
            raise Interrupted from None


def _is_refused(result: pb.AppendResult) -> bool:
    return result.HasField("failure") and isinstance(
        from_failure(result.failure), InvalidRequest | Forbidden | TooLarge
    )


def _gives_back(event: pb.Event) -> bool:
    kind = event.WhichOneof("type")
    return kind in ("waiting", "task_ended") or event.extension_recorded.core.HasField("handed_off")
