"""When a turn opens and closes, and when a waiting message joins the conversation."""

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server.kernel.agent.conversation import Utterance
from noeta_server.kernel.agent.state import AgentState, Phase, Turn


def receive(state: AgentState, entry: Utterance, *, now: bool) -> None:
    turn = state.turn
    joins = turn.phase is Phase.OPEN and not turn.stopping and (now or not turn.model_calls)
    (state.steering if joins else state.queued).append(entry)
    if turn.phase is Phase.IDLE:
        _open(state)


def deliver(state: AgentState) -> None:
    """Let steering messages join, if the model is the next to speak."""
    turn = state.turn
    if state.steering and turn.phase is Phase.OPEN and not turn.stopping and not state.history.calls:
        for entry in state.steering:
            state.history.conversation.append(entry.message, state.seq, entry.source)
        turn.inputs += len(state.steering)
        state.steering = []


def add_message(state: AgentState, entry: Utterance) -> None:
    """Add a message that neither opens a turn nor waits for one."""
    history = state.history
    if history.calls:
        history.held.append(entry)
    else:
        history.conversation.append(entry.message, state.seq, entry.source)


def finish(state: AgentState, *, answer: str = "", failure: str = "") -> None:
    turn = state.turn
    turn.phase, turn.answer, turn.failure = Phase.FINISHED, answer, failure
    if state.steering:
        state.queued[:0], state.steering = state.steering, []


def close(state: AgentState) -> None:
    state.closed, state.turn = state.turn, Turn()
    if state.queued:
        _open(state)
        deliver(state)


def _open(state: AgentState) -> None:
    state.turn.phase, state.turn.opened_at = Phase.OPEN, state.seq
    state.steering, state.queued = state.queued, []
    if marker := state.history.marker:
        add_message(state, Utterance(text_message(marker, pb.ORIGIN_SYSTEM)))
        state.history.marker = ""
