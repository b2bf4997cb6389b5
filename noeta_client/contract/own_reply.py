"""Picks, out of everything that a task does, what answers one message."""

import math
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.reasons import failure_reason
from noeta_client.contract.waits import declined_tools, last_turn

# What becomes of a turn that is still open when its task ends.
TURN_STATUS_AT_END = {
    pb.TASK_STATUS_DONE: pb.TURN_STATUS_DONE,
    pb.TASK_STATUS_FAILED: pb.TURN_STATUS_FAILED,
    pb.TASK_STATUS_CANCELLED: pb.TURN_STATUS_STOPPED,
}


class Reply:
    def __init__(self) -> None:
        self._task_id, self._inbox_seq = "", 0
        # The seq of the first model call for this message. Text from before it is another caller's.
        self._text_from = math.inf

    def is_ahead(self, seq: int) -> bool:
        """Whether the event with this seq comes before the message's own turn."""
        return bool(self._inbox_seq) and seq < self._text_from

    def pick(self, update: dict[str, Any]) -> dict[str, Any] | None:
        """What the message's sender is told of this update, if anything. An outcome ends the stream."""
        if accepted := update.get("accepted"):
            self._task_id, self._inbox_seq = accepted.task_id, accepted.inbox_seq
        elif "page" in update:
            return self._read(update["page"])
        elif "live_text" in update and update["live_text"].seq < self._text_from:
            return None
        elif "outcome" in update and self._inbox_seq:
            return {"outcome": without_result(update["outcome"])}
        return update

    def go_on_in_successor(self) -> None:
        """A successor numbers its inbox afresh, so its own outcome is all that there is to wait for."""
        self._inbox_seq, self._text_from = 0, math.inf

    def _read(self, page: pb.EventPage) -> dict[str, Any] | None:
        for recorded in page.events if self._inbox_seq else ():
            event = recorded.event
            if event.model_called.reply_to == self._inbox_seq:
                self._text_from = min(self._text_from, recorded.seq)
            elif event.waiting.reply_to == self._inbox_seq:
                return {"outcome": closing_outcome(self._task_id, recorded)}
        return None


def closing_outcome(task_id: str, recorded: pb.Recorded) -> pb.Outcome:
    """The outcome of the turn that this Waiting event closes."""
    waiting = recorded.event.waiting
    status, (answer, error) = pb.TASK_STATUS_WAITING, last_turn(waiting)
    outcome = pb.Outcome(task_id=task_id, status=status, answer=answer or "", last_seq=recorded.seq)
    outcome.declined.extend(declined_tools(waiting))
    if error:
        outcome.error, outcome.reason = error, failure_reason(status, error)
    return outcome


def named_outcome(task_id: str, recorded: pb.Recorded) -> pb.Outcome:
    """As `closing_outcome`, for a turn that was named by its message's id, which also has a status."""
    outcome = closing_outcome(task_id, recorded)
    outcome.turn_status = closing_status(recorded.event.waiting)
    return outcome


def closing_status(waiting: pb.Waiting) -> pb.TurnStatus.ValueType:
    if waiting.stopped:
        return pb.TURN_STATUS_STOPPED
    return pb.TURN_STATUS_FAILED if last_turn(waiting).error else pb.TURN_STATUS_DONE


def without_result(outcome: pb.Outcome) -> pb.Outcome:
    """A task that is held up before this message's turn closes can only have another caller's result."""
    if not (outcome.pending or outcome.over_budget or outcome.HasField("blocked")):
        return outcome
    # Other streams may share the original.
    copy = pb.Outcome()
    copy.CopyFrom(outcome)
    copy.answer = copy.error = copy.reason = ""
    copy.ClearField("declined")
    return copy
