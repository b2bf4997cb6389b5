"""When a turn opens and closes, and when a waiting message joins the conversation."""

from itertools import takewhile

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server.kernel.agent.conversation import Utterance
from noeta_server.kernel.agent.state import AgentState, Phase, Turn


def receive(state: AgentState, entry: Utterance, *, now: bool) -> None:
    turn = state.turn
    joins = turn.phase is Phase.OPEN and not turn.stopping and (now or not turn.model_calls)
    # A message that waits for a turn of its own is overtaken only by one that was sent to steer.
    joins = joins and _fits(state, entry, now) and (now or all(_fits(state, each) for each in state.queued))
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
    if state.history.journal is not None:
        state.history.journal.running = False
    if state.steering:
        state.queued[:0], state.steering = state.steering, []


def close(state: AgentState) -> None:
    state.closed, state.turn = state.turn, Turn()
    if state.queued:
        _open(state)
        deliver(state)


def reopen(state: AgentState, failure: str) -> None:
    """Go on with a turn that failed, with a fresh allowance of model calls and tries."""
    state.turn = Turn(Phase.OPEN, state.seq, inputs=1)
    if (journal := state.history.journal) is not None:
        journal.retry()
    messages = state.history.conversation.messages
    # A turn that failed on the model's own reply needs something for the model to reply to.
    if messages and messages[-1].role == pb.ROLE_ASSISTANT and not state.history.calls:
        add_message(
            state, Utterance(text_message(f"[That failed ({failure}). Try again.]", pb.ORIGIN_SYSTEM))
        )


def _fits(state: AgentState, entry: Utterance, steers: bool = False) -> bool:
    """Whether the message may be part of the open turn."""
    if entry.asked or (state.reply_to and not steers):
        return False
    return entry.scope is None or entry.scope.same_as(state.scope)


def _open(state: AgentState) -> None:
    state.turn.phase, state.turn.opened_at = Phase.OPEN, state.seq
    first = state.queued[0]
    state.reply_to, state.message_id, state.unannounced = (
        first.asked,
        first.message_id,
        bool(first.message_id),
    )
    # A person's message that was sent to steer, and found no turn, must not borrow the last caller's scope.
    state.scope = first.scope or (state.own_scope if first.message.origin == pb.ORIGIN_HUMAN else state.scope)
    state.steering = [first, *takewhile(lambda entry: _fits(state, entry), state.queued[1:])]
    state.queued = state.queued[len(state.steering) :]
    if marker := state.history.marker:
        add_message(state, Utterance(text_message(marker, pb.ORIGIN_SYSTEM)))
        state.history.marker = ""
