"""A workflow's steps: each as an effect, and which of them start, restart or stop."""

from collections.abc import Awaitable
from itertools import islice
from typing import TYPE_CHECKING, Any, cast

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import BLOB_BYTES, MIB
from noeta_client.contract.text import clean, clip
from noeta_server.kernel.task.effects import Progress, unknown_text, why_not_restart
from noeta_server.kernel.task.errors import Failed, message_of
from noeta_server.kernel.task.events import ERROR_CHARS, Results
from noeta_server.kernel.workflow.retries import RAN_BUT
from noeta_server.kernel.workflow.state import RecordedCall
from noeta_server.programs.workflow.pending import PendingCall
from noeta_server.programs.workflow.run import Run, record
from noeta_server.runner import effects
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk import values
from noeta_server.sdk.workflow import requests
from noeta_server.telemetry.logs import current_scrubber
from noeta_server.threads import in_thread

if TYPE_CHECKING:
    from noeta_server.telemetry.genai import Spans

MOST_RUNNING = 2_000
_STARTS_AT_ONCE = 500
_INLINE_CHARS = MIB // 4
# How long a run that is failing waits for an unsafe step, so that its outcome can be known.
_GRACE_S = 5.0


class StepRun(effects.Effect[Results | str]):
    """Its work returns the record of its end, or else the JSON of a result that is too large for one."""

    def __init__(self, log: ClaimedLog[Any], pending: PendingCall, start: pb.StepStarted, key: str) -> None:
        self._restarted = start.attempt > 1 and _was_cut_short(pending.call)
        self.log, self.pending, self._start, self._key = log, pending, start, key
        self._step = cast(requests.Step, pending.request)
        self.policy, self.call_id = self._step.policy, str(start.call)

    @property
    def progress(self) -> Progress:
        return self.pending.call

    def intent(self) -> pb.Event:
        event = pb.Event()
        event.extension_recorded.workflow.step_started.CopyFrom(self._start)
        return event

    async def work(self) -> Results | str:
        for variable, held in self._step.context.items():
            variable.set(held)
        requests.idempotency_key.set(self._key)
        requests.attempt.set(self._start.attempt)
        requests.restarted.set(self._restarted)
        requests.secrets.set(self.log.secrets)
        current_scrubber.set(self.log.scrubber.text)
        function = self._step.function
        if self._step.is_async:
            value = function()
        else:
            value = await in_thread(lambda: values.call_and_drain(function))
        value = await values.finished(value)
        # From here on the step has had its effect, so a fault must not look like a try to repeat.
        try:
            text = self.log.scrubber.json(values.encode_result(value))
            return self._returned(text) if len(text) <= _INLINE_CHARS else text
        except Exception as error:
            why = f"{RAN_BUT} its result cannot be written as JSON: {message_of(error)}"
            return self._finish(_failure(why))

    def _returned(self, result_json: str) -> Results:
        # Filling the event in place saves copying the result.
        event = pb.Event()
        finished = event.extension_recorded.workflow.step_finished
        finished.call, finished.result_json = self._start.call, result_json
        return Results([event])

    def traced(self, spans: "Spans", work: Awaitable[Results | str]) -> Awaitable[Results | str]:
        return spans.tool(self._start.name, "", work, _is_failure)

    async def succeeded(self, value: Results | str) -> Results:
        if isinstance(value, Results):
            return value
        blob_id, whole = await self.store(value)
        too_large = f"{RAN_BUT} its result is over {BLOB_BYTES // MIB} MiB"
        return self._finish(pb.StepFinished(blob_id=blob_id) if whole else _failure(too_large))

    async def failed(self, failure: Failed) -> Results:
        if isinstance(failure.error, requests.OutcomeUnknown):
            text = unknown_text("its", clip(clean(str(failure.error)), ERROR_CHARS // 2))
            return self._finish(pb.StepFinished(error=text, unknown=True))
        return self._finish(_failure(str(failure)))

    async def cut_short(self, cause: str) -> Results:
        return Results([unfinished(self.pending.call, cause)])

    def _finish(self, finished: pb.StepFinished) -> Results:
        finished.call = self._start.call
        return Results([record(step_finished=finished)])


def _was_cut_short(call: RecordedCall) -> bool:
    """A fork has a step that raised as in flight too, but with the result that it had."""
    return call.in_flight and (call.step is None or call.step.unknown)


def _is_failure(value: Results | str) -> bool:
    return isinstance(value, Results) and bool(
        value.events[0].extension_recorded.workflow.step_finished.error
    )


def _failure(text: str) -> pb.StepFinished:
    return pb.StepFinished(error=clip(clean(text), ERROR_CHARS))


def unfinished(call: RecordedCall, cause: str) -> pb.Event:
    """The result of a step that has started, and is not going to finish."""
    if call.step is not None:
        # The run is a fork, and this is the result that the step had in its source.
        finished = pb.StepFinished(error=call.step.error, unknown=call.step.unknown, inherited=True)
    elif not call.in_flight:
        finished = _failure(f"it failed, and was to be tried again when {cause}")
    elif call.opened.read_only:
        finished = _failure(f"it did not finish: {cause}")
    else:
        finished = pb.StepFinished(error=unknown_text("its", cause), unknown=True)
    finished.call = call.number
    return record(step_finished=finished)


class Steps:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.running = effects.Running(run.log)
        self._by_number: dict[int, StepRun] = {}

    def stage_finished(self) -> None:
        run = self._run
        for effect in self.running.stage_finished():
            pending = cast(StepRun, effect).pending
            del self._by_number[(call := pending.call).number]
            if call.finished_at is not None:
                continue
            if call.number in run.outstanding.by_number:
                run.outstanding.idle_steps[call.number] = pending
            else:
                run.log.stage([unfinished(call, "it was cancelled")])

    def abandon(self, call: RecordedCall, *, failing: bool) -> None:
        if effect := self._by_number.get(call.number):
            self.running.stop(
                effect, "it was cancelled", _GRACE_S if failing and not effect.policy.retry_safe else 0
            )
        else:
            self._run.log.stage([unfinished(call, "it was cancelled")])

    def stop_all(self, cause: str) -> None:
        for effect in self._by_number.values():
            self.running.stop(effect, cause)

    async def start_next(self) -> bool:
        """Start the steps that can start, with one append. Return whether anything was done."""
        run = self._run
        room = min(MOST_RUNNING - len(self.running), _STARTS_AT_ONCE)
        staged, batch = len(run.log.staged), self._restarts(room) if run.outstanding.idle_steps else []
        # The results that were staged must reach the function before anything new starts.
        if not batch and len(run.log.staged) == staged:
            for pending in run.replay.new:
                if len(batch) >= room:
                    break
                if isinstance(pending.request, requests.Step):
                    batch.append(self._first_start(pending, len(batch)))
        if batch and not (await effects.start(run.log, batch)).withheld:
            run.replay.match_opened()
            for effect in batch:
                self._by_number[number := int(effect.call_id)] = effect
                del run.outstanding.idle_steps[number]
                self.running.add(effect)
        return bool(batch) or len(run.log.staged) != staged

    def _first_start(self, pending: PendingCall, place: int) -> StepRun:
        run, start = self._run, pending.request.opening
        start.call, start.attempt = run.next_number + place, 1
        start.idempotency_key = key = derive(run.log.task_id, "step", str(run.state.seq + 1 + place))
        return StepRun(run.log, pending, start, key)

    def _restarts(self, room: int) -> list[StepRun]:
        run, batch = self._run, []
        for pending in list(islice(run.outstanding.idle_steps.values(), room)):
            call, policy = pending.call, cast(requests.Step, pending.request).policy
            if call.retry_at is not None and call.retry_at > run.now():
                del run.outstanding.idle_steps[call.number]
                run.outstanding.set_deadline(pending, call.retry_at)
            elif cause := why_not_restart(call, policy.retry_safe):
                run.log.stage([unfinished(call, cause)])
            else:
                key = call.opened.idempotency_key
                start = pb.StepStarted(
                    name=call.opened.name, idempotency_key=key, call=call.number, attempt=call.starts + 1
                )
                batch.append(StepRun(run.log, pending, start, key))
        return batch
