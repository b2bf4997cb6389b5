"""What a fork of a run keeps of its source: every call, less the failure that it stopped at."""

from noeta_client import v1 as pb
from noeta_server.kernel.workflow import unnumbered
from noeta_server.kernel.workflow.state import RecordedCall, RunState


def inherit(state: RunState) -> None:
    state.tasks.orphan()
    state.divergences, state.reruns = {}, {}
    numbered = state.decoded is not None
    for call in state.calls if numbered else map(state.call, state.sequence[-1:]):
        # The source did something about any failure that came before its last call was opened.
        if not numbered or call.finished_at is None or call.finished_at > state.opened_at:
            _reopen(state, call)
    unnumbered.withdraw_void_requests(state)
    state.sequence = [number for number in state.sequence if not state.call(number).discarded]
    # If the source went on to clean up, the cancel stays: the fork must not carry on as if it had not.
    if state.cancelled_at is not None and state.cancelled_at > state.opened_at:
        state.cancelled_at = None
    state.parked_at = min(state.parked_at, state.opened_at + 1)


def _reopen(state: RunState, call: RecordedCall) -> None:
    if call.step is not None and call.step.error:
        # As after a crash, it starts again only if that is safe. Otherwise the same result is recorded.
        call.finished_at = call.retry_at = None
        call.starts, call.failures, call.failing_since = 1, 0, 0
    elif call.approval is not None:
        if state.cancelled_at is not None and state.cancelled_at < (call.finished_at or 0):
            call.approval.item = None
        if call.approval.item is None:
            state.void(call)
            state.withdraw(call)
    elif call.wave is not None and not _succeeded(call.opened, call.wave.settled):
        state.void(call)


def _succeeded(planned: pb.WavePlanned, settled: pb.WaveSettled | None) -> bool:
    return (
        settled is not None
        and not settled.shortfall
        and (settled.coverage.done > 0 or not planned.must_succeed)
    )
