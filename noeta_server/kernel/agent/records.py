"""Folding ExtensionRecorded: what each core record does to a task."""

from collections.abc import Callable
from typing import Any

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.extensions import FRAMEWORK_EXTENSION
from noeta_server.kernel.agent import journal_fold, turns
from noeta_server.kernel.agent.conversation import Utterance
from noeta_server.kernel.agent.replies import REFUSED
from noeta_server.kernel.agent.state import AgentState, Phase, Turn
from noeta_server.kernel.task import fold as task
from noeta_server.kernel.task.effects import Progress


def record(state: AgentState, recorded: pb.ExtensionRecorded) -> None:
    owner, kind, message = task.record(state, recorded)
    if owner == "core" and (handler := _HANDLERS.get(kind)):
        handler(state, message)
    elif owner == "workflow" and kind == "steps_voided":
        _steps_voided(state, message)
    elif owner == "plugin" and message.extension == FRAMEWORK_EXTENSION:
        journal_fold.record(state, message)
    if recorded.replace:
        state.history.conversation.replace_results(recorded.replace)
        state.history.take_note_of(block for result in recorded.replace for block in result.content)
    if recorded.HasField("message"):
        state.history.take_note_of(recorded.message.content)
        inline = recorded.message.origin == pb.ORIGIN_INLINE
        turns.add_message(state, Utterance(recorded.message, state.input_seq if inline else 0))


def _steps_voided(state: AgentState, voided: pb.StepsVoided) -> None:
    state.history.replies -= state.history.conversation.void_steps(voided.from_seq)
    state.turn = Turn(Phase.OPEN, state.turn.opened_at, inputs=1)
    turns.deliver(state)


def _retry(state: AgentState, retry: pb.Retry) -> None:
    turn = state.turn
    if retry.call_id:
        if call := state.history.calls.get(retry.call_id):
            call.note_failure(retry)
    elif retry.HasField("repair"):
        turn.repairs[retry.repair.model] = retry.repair
    elif retry.drop_thinking:
        state.history.conversation.changed_from(0)
    elif retry.overflow:
        turn.overflows += 1
    else:
        turn.model_call.note_failure(retry)
        turn.fallback = retry.next_model


def _continued(state: AgentState, continued: pb.Continued) -> None:
    turn = state.turn
    turn.continues[continued.reason] = turn.continues.get(continued.reason, 0) + 1
    turn.joining = turn.joining or not continued.reason
    turn.phase, turn.model_call = Phase.OPEN, Progress()


def _turn_opened(state: AgentState, opened: pb.TurnOpened) -> None:
    state.unannounced = False


def _turn_stopped(state: AgentState, stopped: pb.TurnStopped) -> None:
    if stopped.partial.strip():
        turns.add_message(state, Utterance(text_message(stopped.partial, role=pb.ROLE_ASSISTANT)))
    state.history.marker = stopped.marker
    state.turn.stopped = True
    turns.finish(state, answer=stopped.partial)


def _turn_failed(state: AgentState, failed: pb.TurnFailed) -> None:
    state.history.refused |= failed.detail.startswith(REFUSED)
    turns.finish(state, failure=f"{failed.reason}: {failed.detail}")


def _turn_done(state: AgentState, done: pb.TurnDone) -> None:
    so_far = state.turn.answer if state.turn.joining else ""
    turns.finish(state, answer=done.answer if done.HasField("answer") else so_far)


def _erased(state: AgentState, erased: pb.Erased) -> None:
    seqs, history, turn = set(erased.seqs), state.history, state.turn
    for entries in (state.steering, state.queued, history.held):
        entries[:] = [entry for entry in entries if not entry.erased_by(seqs)]
    gone = history.conversation.erase(seqs)
    if gone and turn.phase is Phase.OPEN and not turn.model_calls and not state.steering:
        turn.inputs -= gone
        if turn.inputs <= 0:
            turns.finish(state, failure="blocked: a plugin refused the message")


def _parked(state: AgentState, parked: pb.Parked) -> None:
    if call := state.history.calls.get(parked.call_id):
        call.parked, call.answer = parked, None
        call.parks += 1


def _prompts(state: AgentState, prompts: pb.Prompts) -> None:
    history, texts = state.history, dict(prompts.texts)
    if history.replies and texts != history.prompts:
        history.conversation.changed_from(0)
    history.prompts, state.started = texts, True


def _plugins(state: AgentState, pins: pb.Plugins) -> None:
    history = state.history
    if history.replies and pins != history.pins:
        history.conversation.changed_from(0)
    history.pins = pins


def _hand_off_asked(state: AgentState, asked: pb.HandOff) -> None:
    state.history.hand_off_to = asked.agent


def _handed_off(state: AgentState, handed: pb.HandOff) -> None:
    """The new agent records its own prompts and plugins, and what people allowed the old one lapses."""
    state.agent, state.started, state.always = handed.agent, False, set()
    state.history.hand_off_to = state.turn.fallback = ""


# A notice and a spent record change nothing here: front ends and the store read them.
_HANDLERS: dict[str, Callable[[AgentState, Any], None]] = {
    "retry": _retry,
    "continued": _continued,
    "turn_opened": _turn_opened,
    "turn_stopped": _turn_stopped,
    "turn_failed": _turn_failed,
    "turn_done": _turn_done,
    "erased": _erased,
    "parked": _parked,
    "prompts": _prompts,
    "plugins": _plugins,
    "hand_off_asked": _hand_off_asked,
    "handed_off": _handed_off,
}
