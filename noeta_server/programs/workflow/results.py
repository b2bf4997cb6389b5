"""What a recorded call gives the workflow that makes it."""

from typing import Any, cast

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.contract.text import clip, from_json
from noeta_server.kernel.task.waits import added_words
from noeta_server.kernel.workflow.state import RecordedCall, RunState
from noeta_server.kernel.workflow.waves import Wave
from noeta_server.sdk.workflow.requests import Request
from noeta_server.sdk.workflow.results import (
    Approval,
    NeedsHuman,
    StepFailed,
    TaskFailed,
    TaskResult,
    WaveFailed,
    WaveResults,
)

_QUOTED_CHARS = 1_000


def result_of(state: RunState, call: RecordedCall, request: Request) -> Any:
    """Returns an exception for the call to raise. A step's result is its JSON text."""
    if (step := call.step) is not None:
        if step.error:
            return StepFailed(f"step {request.opening.name!r}: {step.error}", unknown=step.unknown)
        return step.result_json
    if (approval := call.approval) is not None:
        if approval.item is None:
            return NeedsHuman(f"the run is unattended, and nobody can answer {approval.prompt!r}")
        if call.opened.question:
            return approval.item.body.answer
        return Approval(approval.allowed, approval.item.by, added_words(approval.item.body.answer))
    if (wave := call.wave) is not None and wave.settled is not None:
        return _wave_result(state, wave, wave.settled, request.opening)
    if call.kind == "signal":
        if call.signal_json is None:
            return TimeoutError(f"the signal {call.key[1]!r} did not come in time")
        return from_json(call.signal_json)
    return None if call.kind == "sleep" else call.opened.value


def task_result(state: RunState, wave: Wave, index: int) -> TaskResult:
    task = state.tasks.by_id[wave.task_ids[index]]
    if (status := wave.statuses.get(index)) is None or task.ended is None:
        return TaskResult(task.child_id, "cancelled", "", "the wave settled without it", task.attempt)
    word = status_word(cast(pb.TaskStatus.ValueType, status))
    return TaskResult(task.child_id, word, task.ended.answer, task.ended.error, task.attempt)


def describe_loss(result: TaskResult) -> str:
    return f"task {result.task_id} ended {result.status}: {clip(result.error, _QUOTED_CHARS)}"


def _wave_result(state: RunState, wave: Wave, settled: pb.WaveSettled, plan: pb.WavePlanned) -> object:
    results = WaveResults(
        (task_result(state, wave, index) for index in range(len(wave.task_ids))), settled.coverage
    )
    if settled.refused or (settled.shortfall and not plan.policy.collect):
        return WaveFailed(f"wave {settled.name!r}: {settled.shortfall}", results)
    # A wave with no number settled when a failed task was still returned, and its run has gone on from that.
    if plan.must_succeed and settled.call and results[0].status != "done":
        return TaskFailed(f"{plan.name}: {describe_loss(results[0])}", results[0])
    return results
