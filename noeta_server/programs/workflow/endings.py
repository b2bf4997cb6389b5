"""How a run ends once its function has."""

import asyncio
import traceback
from pathlib import PurePath

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.keys import successor_id
from noeta_client.contract.limits import ITEM_BYTES, MIB
from noeta_server.kernel.task import events
from noeta_server.kernel.task.errors import describe, leaves, message_of
from noeta_server.kernel.workflow.state import MESSAGE_SIGNAL, RunState
from noeta_server.programs.workflow.error_trail import ErrorTrail
from noeta_server.programs.workflow.failures import describe_failure
from noeta_server.programs.workflow.steps import unfinished
from noeta_server.runner.log import ClaimedLog
from noeta_server.schemas import problem_with
from noeta_server.sdk.workflow.requests import ContinueAsNew
from noeta_server.sdk.workflow.results import NeedsHuman, StepFailed, TaskFailed, WaveFailed
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)
_REASONS = {
    WaveFailed: "wave_failed",
    TaskFailed: "task_failed",
    StepFailed: "step_failed",
    NeedsHuman: "needs_human",
}


def is_failure(outcome: str | BaseException | None) -> bool:
    return isinstance(outcome, BaseException) and _continuation(outcome) is None


def explain(error: BaseException) -> str:
    text = describe(error)
    # asyncio's own words for awaiting something that belongs to the runner's event loop.
    return (
        f"{text}; wait for it inside ctx.step"
        if "different loop" in text or "different event loop" in text
        else text
    )


def place_of(error: BaseException) -> str:
    """The file and line of the innermost frame of the error that is not Noeta's own."""
    frames = traceback.walk_tb(next(leaves(error)).__traceback__)
    places = [
        f" ({PurePath(frame.f_code.co_filename).name}, line {line})"
        for frame, line in frames
        if not frame.f_globals.get("__name__", "").startswith("noeta_")
    ]
    return places[-1] if places else ""


def close_steps(state: RunState, cause: str) -> list[pb.Event]:
    return [
        unfinished(call, cause) for call in state.calls if call.kind == "step" and call.finished_at is None
    ]


async def end(
    log: ClaimedLog[RunState], outcome: str | BaseException, trail: ErrorTrail | None = None
) -> None:
    state, successor = log.state, None
    log.stage(close_steps(state, "its runner stopped while it ran"))
    if state.cancel is not None:
        ending = events.cancelled(state.cancel)
        if isinstance(outcome, Exception):
            log.stage(
                [
                    events.notice(
                        f"Its clean-up failed: {explain(outcome)}"[: events.ERROR_CHARS], "cleanup_failed"
                    )
                ]
            )
    elif isinstance(outcome, str):
        ending = _answered(outcome, state.config.output_schema_json)
    elif continuation := _continuation(outcome):
        ending, successor = events.task_ended(pb.TASK_STATUS_DONE), _successor(state, continuation.text)
        ending.task_ended.continued_as = successor_id(state.task_id)
    else:
        ending = events.task_ended(pb.TASK_STATUS_FAILED, error=_error(state, outcome))
        if trail is not None:
            ending.task_ended.failure.CopyFrom(describe_failure(state, trail, outcome))
    await log.commit([*_unread_message(state, ending.task_ended), ending], successor=successor)


def _unread_message(state: RunState, ended: pb.TaskEnded) -> list[pb.Event]:
    """A fork replays with its source's input, so its answer must not be taken for a reply to its message."""
    answered = ended.status == pb.TASK_STATUS_DONE and not ended.continued_as
    signals = state.signals.get(MESSAGE_SIGNAL)
    if not (answered and state.created.history_from and signals):
        return []
    text = (
        "The run finished without reading the last message, so its result is not a reply to it. "
        "A fork keeps its source's input; to give another, start a new run"
    )
    return [events.notice(text, "message_unread")]


def _continuation(error: BaseException) -> ContinueAsNew | None:
    errors = list(leaves(error))
    return errors[0] if isinstance(errors[0], ContinueAsNew) and len(errors) == 1 else None


def _successor(state: RunState, text: str) -> pb.NewSuccessor:
    say = pb.Say(message=text_message(text, pb.ORIGIN_AGENT), when=pb.WHEN_NEXT_TURN)
    unused = [(signal, name) for name, signals in state.signals.items() for signal in signals]
    unused.sort(key=lambda pair: pair[0].at)
    signals = [
        pb.External(name=name, data_json=signal.data_json) for signal, name in unused if name != "config"
    ]
    return pb.NewSuccessor(
        inbox=[pb.InboxBody(message=say), *(pb.InboxBody(external=each) for each in signals)]
    )


def _answered(answer: str, schema_json: str) -> pb.Event:
    problem = f"the answer is over {ITEM_BYTES // MIB} MiB" if len(answer.encode()) > ITEM_BYTES else None
    if problem := problem or (problem_with(answer, schema_json) if schema_json else None):
        return events.task_ended(pb.TASK_STATUS_FAILED, error=f"invalid_output: {problem}")
    return events.task_ended(pb.TASK_STATUS_DONE, answer)


def _error(state: RunState, error: BaseException) -> str:
    first = next(leaves(error))
    if reason := _REASONS.get(type(first)):
        return f"{reason}: {message_of(first)}"
    if isinstance(first, asyncio.CancelledError) and state.cancelled_at is not None:
        return "workflow_error: the run that this goes on from was cancelled, and has cleaned up"
    _log.warning("the workflow of task %s raised", state.task_id, exc_info=error)
    return f"workflow_error: {explain(error)}"
