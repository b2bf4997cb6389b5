"""The one way to perform an effect: commit its intent, run it, and record how the try ended.

Model calls, tool calls and workflow steps are all effects. Each says what its events look like, and the
rules for timeouts, retries and large results are here.
"""

import asyncio
import contextvars
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from noeta_client import v1 as pb
from noeta_client.contract.limits import BLOB_BYTES
from noeta_client.contract.text import clean, clip
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Progress, retry_delay
from noeta_server.kernel.task.errors import Failed, leaves
from noeta_server.kernel.task.events import Results
from noeta_server.runner import user_code
from noeta_server.runner.log import ClaimedLog
from noeta_server.telemetry import tracing

if TYPE_CHECKING:
    from noeta_server.telemetry.genai import Spans

_T = TypeVar("_T")


class Effect(ABC, Generic[_T]):
    """One try at an effect, whose work returns a `_T`."""

    log: ClaimedLog[Any]
    policy: Policy
    # What a Retry record calls it. A task has only one model call at a time, so that one needs no id.
    call_id: str = ""
    # False if users' code never awaits anything in its work, which then needs no asyncio task of its own.
    awaits_users_code = True

    @property
    @abstractmethod
    def progress(self) -> Progress:
        """Its place in the task's state, once its intent has committed."""

    @abstractmethod
    def intent(self) -> pb.Event: ...

    @abstractmethod
    def work(self) -> Awaitable[_T]:
        """Users' code. It may raise anything. Results that it returns may be staged without `succeeded`."""

    @abstractmethod
    def traced(self, spans: "Spans", work: Awaitable[_T]) -> Awaitable[_T]: ...

    @abstractmethod
    async def succeeded(self, value: _T) -> Results: ...

    @abstractmethod
    async def failed(self, failure: Failed) -> Results:
        """It raised, and is not to be tried again."""

    @abstractmethod
    async def cut_short(self, cause: str) -> Results:
        """It was stopped part of the way through, so its outcome is unknown."""

    def is_passing(self, error: BaseException) -> bool:
        """Whether a Retry that names no exceptions covers this one."""
        return isinstance(error, Exception)

    def retry_after(self, error: BaseException) -> float:
        """How long whoever refused the try asked to be left alone."""
        return 0

    def amend(self, retry: pb.Retry) -> None:
        """A last chance to change the record of a failed try, and so the try that follows."""
        return

    def costs_of(self, failure: Failed) -> list[pb.Event]:
        """Records of what a failed try was charged."""
        return []

    def describe(self, failure: Failed) -> str:
        return str(failure)

    async def store(self, text: str) -> tuple[str, bool]:
        """Keep a large result as a blob. Returns its id, and whether the blob holds all of the text."""
        data = text.encode()
        kept = data if len(data) <= BLOB_BYTES else data[:BLOB_BYTES].decode(errors="ignore").encode()
        return await self.log.link.put_blob(self.log.task_id, kept), kept is data


def start(
    log: ClaimedLog[Any], effects: Sequence[Effect[Any]], call: pb.PlannedCall | None = None
) -> Awaitable[pb.AppendResult]:
    """Commit the intents, with whatever is staged. Nothing may run if the result says `withheld`."""
    if log.lacks_secrets:
        return _start_with_secrets(log, effects, call)
    intents = []
    for effect in effects:
        if not effect.policy.retry_safe:
            log.before_unsafe_effect()
        intents.append(effect.intent())
    return log.commit(intents, call=call)


async def _start_with_secrets(
    log: ClaimedLog[Any], effects: Sequence[Effect[Any]], call: pb.PlannedCall | None
) -> pb.AppendResult:
    # If the store cannot give the secrets, the task blocks while nothing has started.
    await log.fetch_secrets()
    return await start(log, effects, call)


async def perform(effect: Effect[_T]) -> None:
    """Run an effect that has started, and stage what comes of it. A cancel raises Interrupted."""
    log = effect.log
    try:
        with log.interruptible:
            value = await try_once(effect)
    except (Failed, TimeoutError) as error:
        log.stage_results(await _after_failure(effect, error))
    else:
        log.stage_results(await effect.succeeded(value))


def try_once(effect: Effect[_T]) -> Awaitable[_T]:
    """Raises Failed, or TimeoutError if the effect's own time ran out."""
    work = user_code.run(effect.work) if effect.awaits_users_code else user_code.run_here(effect.work)
    timeout = effect.policy.timeout
    timed = work if timeout is None else _within(timeout, work)
    return effect.traced(tracing.spans, timed) if tracing.spans else timed


async def _within(seconds: float, work: Awaitable[_T]) -> _T:
    async with asyncio.timeout(seconds):
        return await work


async def _after_failure(effect: Effect[Any], error: Failed | TimeoutError) -> Results:
    if isinstance(error, Failed):
        # The text is cut short later, which could leave the start of a secret that nothing would recognise.
        error.args = (effect.log.scrubber.text(str(error)),)
        retry = next_try(effect, error)
        results = Results([events.core(retry=retry)]) if retry else await effect.failed(error)
        return Results([*effect.costs_of(error), *results.events], results.posts)
    cause = f"it timed out after {effect.policy.timeout:g} s"
    # A try that timed out may still be running, so a Retry alone is not enough to repeat it.
    retry = next_try(effect, Failed(TimeoutError(cause))) if effect.policy.retry_safe else None
    return Results([events.core(retry=retry)]) if retry else await effect.cut_short(cause)


def next_try(effect: Effect[Any], failure: Failed) -> pb.Retry | None:
    """The record of a failed try that is to be repeated. None if it was the last."""
    if (retry := effect.policy.retry) is None:
        return None
    errors = leaves(failure.error)
    if not all(isinstance(each, retry.on) if retry.on else effect.is_passing(each) for each in errors):
        return None
    progress, now = effect.progress, effect.log.link.now()
    delay = retry_delay(retry, progress, now, random.random(), effect.retry_after(failure.error))
    if delay is None:
        return None
    error = clip(clean(effect.describe(failure)), events.ERROR_CHARS)
    record = pb.Retry(
        attempt=progress.failures + 1, delay=delay, until=now + delay, error=error, call_id=effect.call_id
    )
    effect.amend(record)
    return record


class Running:
    """Effects of one task that run side by side. Each sets `log.changed` when it has a result.

    An effect's work has a task of its own. A second task supervises it, but only once there is something to
    do: a timeout or a span to keep, a stop, or an ending that is not yet Results.
    """

    def __init__(self, log: ClaimedLog[Any]) -> None:
        self._log = log
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        # Those whose results are not yet staged, each with its supervisor if it has one.
        self._supervisors: dict[Effect[Any], asyncio.Task[Results] | None] = {}
        # The work that no supervisor has begun to wait for.
        self._unwatched: dict[Effect[Any], user_code.Work[Any]] = {}
        # Those whose work can still be stopped, and the reason for each that is being stopped.
        self._working: dict[Effect[Any], str] = {}
        self.finished: list[Effect[Any]] = []

    def __len__(self) -> int:
        return len(self._supervisors)

    def add(self, effect: Effect[Any]) -> None:
        """Run an effect that has started."""
        self._working[effect], self._supervisors[effect] = "", None
        if effect.policy.timeout is not None or tracing.spans:
            self._supervise(effect)
        else:
            self._unwatched[effect] = work = user_code.Work(effect.work)
            work.start(self._loop, partial(self._work_ended, effect))

    def stop(self, effect: Effect[Any], cause: str, after_s: float = 0) -> None:
        """Cut an effect short, unless its work has ended by then."""
        if effect not in self._working:
            return
        supervisor = self._supervise(effect)

        def cancel() -> None:
            if self._working.get(effect) == "":
                self._working[effect] = cause
                supervisor.cancel()

        # Never at once, since a task that is cancelled before it starts would record nothing.
        self._loop.call_later(after_s, cancel)

    def stage_finished(self) -> list[Effect[Any]]:
        """Stage the results that have come, and return their effects."""
        finished, self.finished = self.finished, []
        for effect in finished:
            supervisor = self._supervisors.pop(effect)
            self._log.stage_results(supervisor.result() if supervisor else self._unwatched.pop(effect).value)
        return finished

    async def close(self) -> None:
        """Cancel whatever is left, and record nothing."""
        self._working.clear()
        if self._supervisors:
            for work in self._unwatched.values():
                work.cancel()
            clean_ups = asyncio.gather(*(work.wait_for_clean_up() for work in self._unwatched.values()))
            await cancel_and_wait(filter(None, self._supervisors.values()))
            await clean_ups

    def _work_ended(self, effect: Effect[Any]) -> None:
        work = self._unwatched[effect]
        if work.has_returned and isinstance(work.value, Results) and self._supervisors[effect] is None:
            del self._working[effect]
            self._finish(effect)
        else:
            self._supervise(effect)

    def _supervise(self, effect: Effect[Any]) -> asyncio.Task[Results]:
        if (supervisor := self._supervisors[effect]) is None:
            # The caller may be the work's task, whose context users' code has had its hands on.
            supervisor = self._loop.create_task(self._run(effect), context=self._context.copy())
            self._supervisors[effect] = supervisor
        return supervisor

    async def _run(self, effect: Effect[Any]) -> Results:
        work = self._unwatched.pop(effect, None)
        try:
            try:
                value = await (work.result() if work else try_once(effect))
            finally:
                if cause := self._working.pop(effect, ""):
                    self._supervise(effect).uncancel()
        except (Failed, TimeoutError) as error:
            return await _after_failure(effect, error)
        except asyncio.CancelledError:
            if not cause:
                raise
            return await effect.cut_short(cause)
        else:
            return await effect.succeeded(value)
        finally:
            self._finish(effect)

    def _finish(self, effect: Effect[Any]) -> None:
        self.finished.append(effect)
        self._log.changed.set()
