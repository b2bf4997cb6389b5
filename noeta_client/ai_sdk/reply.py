"""One turn's events and live text as the chunks of one assistant message, with no I/O."""

from collections.abc import Sequence
from typing import Any

from noeta_client import v1 as pb
from noeta_client.ai_sdk.body import REPLY_SUFFIX
from noeta_client.ai_sdk.calls import Calls
from noeta_client.ai_sdk.policy import Policy
from noeta_client.ai_sdk.prose import Prose
from noeta_client.ai_sdk.wire import Chunk
from noeta_client.content import text_of
from noeta_client.contract.text import from_json
from noeta_client.contract.waits import call_id_of
from noeta_client.outcome import Outcome

CLOSED = ("done", "failed", "stopped")


class Reply:
    """Each method returns the chunks that bring the browser's copy of the message up to date."""

    def __init__(self, task_id: str, message_id: str, policy: Policy) -> None:
        self.task_id, self.message_id, self._policy = task_id, message_id, policy
        self.calls = Calls(task_id, policy)
        # The last event that has been read.
        self.seq = 0
        self._text, self._reasoning = Prose("text"), Prose("reasoning")
        self._in_step = False
        # Whether the step still waits for its model's reply.
        self._writing = False
        self._stop_reason = pb.STOP_REASON_UNSPECIFIED
        # The text since the last tool call, which is usually the turn's answer.
        self._said = ""
        self._metadata: dict[str, Any] = {"status": "running", "requests": [], "heldUp": False, "seq": 0}

    def start(self) -> list[Chunk]:
        metadata = {"noeta": self._metadata}
        return [{"type": "start", "messageId": self.message_id + REPLY_SUFFIX, "messageMetadata": metadata}]

    def live(self, piece: pb.LiveText) -> list[Chunk]:
        if piece.thinking and not self._policy.show_reasoning:
            return []
        return self._step() + (self._reasoning if piece.thinking else self._text).add(piece)

    def read(self, recorded: pb.Recorded) -> list[Chunk]:
        self.seq = recorded.seq
        opened = self._set(status="running", heldUp=False) if self._metadata["status"] == "queued" else []
        return opened + self._read(recorded.event)

    def _read(self, event: pb.Event) -> list[Chunk]:
        core = event.extension_recorded.core
        if event.HasField("model_replied"):
            return self._replied(event.model_replied.response)
        if event.HasField("tool_started"):
            return self.calls.started(event.tool_started.call)
        if event.HasField("tool_finished"):
            self._said = ""
            return self.calls.finished(event.tool_finished)
        if core.HasField("turn_stopped"):
            return self._settle(core.turn_stopped.partial, core.turn_stopped.thinking)
        if core.notice.kind == "cut_short":
            written = from_json(core.notice.data_json, {})
            return self._settle(written.get("partial", ""), written.get("thinking", ""))
        for item in event.input_taken.items:
            self.calls.note_answer(item.body.answer)
        return []

    def _replied(self, response: pb.ModelResponse) -> list[Chunk]:
        blocks, self._stop_reason = response.message.content, response.stop_reason
        for block in blocks:
            if block.HasField("tool_use"):
                self.calls.note_use(block.tool_use)
        return self._step() + self._settle(text_of(blocks), "".join(block.thinking.text for block in blocks))

    def _step(self) -> list[Chunk]:
        """Begin a step, unless one is being written. All the tries of a model call share theirs."""
        if self._writing:
            return []
        chunks = self._end_step()
        self._in_step = self._writing = True
        self.calls.begin_step()
        return [*chunks, {"type": "start-step"}]

    def _end_step(self) -> list[Chunk]:
        was_open, self._in_step = self._in_step, False
        return [{"type": "finish-step"}] if was_open else []

    def _settle(self, text: str, thinking: str) -> list[Chunk]:
        thinking = thinking if self._policy.show_reasoning else ""
        chunks = self._step() if text or thinking else []
        self._writing = False
        self._said += text
        return chunks + self._reasoning.settle(thinking) + self._text.settle(text)

    def is_up_to_browser(self, outcome: Outcome) -> bool:
        """Whether an approval is open that `useChat` can send, which it does only once the stream ends."""
        return any(self._policy.may_answer(each) for each in self._approvals_to_show(outcome.pending))

    def _approvals_to_show(self, pending: Sequence[pb.PendingRequest]) -> list[pb.PendingRequest]:
        """`useChat` sends no response while it shows an unsettled call.

        So approvals appear after the calls ahead of them have ended, and the user's before anyone else's.
        """
        own = [each for each in pending if each.task_id == self.task_id and each.on == pb.WAIT_ON_APPROVAL]
        # A call may ask after it has started, and does not wait for itself.
        if self.calls.running - {call_id_of(each.request_id) for each in own}:
            return []
        return [each for each in own if self._policy.may_answer(each)] or own

    def hold(self, outcome: Outcome) -> list[Chunk]:
        """Show what an open turn waits for."""
        held_up = bool(outcome.blocked or outcome.over_budget)
        if outcome.turn_status == "queued":
            # The requests belong to a turn ahead of this one.
            return self._set(status="queued", heldUp=held_up)
        asks = [chunk for each in self._approvals_to_show(outcome.pending) for chunk in self.calls.asks(each)]
        return asks + self._set(
            status="asking" if outcome.pending else "running",
            requests=[self._policy.describe(each) for each in outcome.pending],
            heldUp=held_up,
            seq=self.seq if self.is_up_to_browser(outcome) else 0,
        )

    def go_on(self) -> list[Chunk]:
        """What the turn waited for has changed."""
        status = "queued" if self._metadata["status"] == "queued" else "running"
        return self._set(status=status, requests=[], heldUp=False)

    def pause(self) -> list[Chunk]:
        reason = "tool-calls" if self._metadata["seq"] else "other"
        return [*self._end_step(), {"type": "finish", "finishReason": reason}]

    def end(self, outcome: Outcome) -> list[Chunk]:
        chunks = self._settle("", "")
        if outcome.turn_status == "done" and outcome.answer.strip() not in self._said:
            # A tool, a plugin or a workflow gave the answer.
            chunks += self._settle(outcome.answer, "")
        chunks += self._end_step() + self._set(status=outcome.turn_status, requests=[], heldUp=False)
        if outcome.turn_status == "stopped":
            return [*chunks, {"type": "abort"}]
        if outcome.turn_status == "failed":
            return chunks + self.fail("The reply failed.", outcome.error)
        reason = "length" if self._stop_reason == pb.STOP_REASON_MAX_TOKENS else "stop"
        return [*chunks, {"type": "finish", "finishReason": reason}]

    def fail(self, summary: str, detail: str) -> list[Chunk]:
        reason = "content-filter" if self._stop_reason == pb.STOP_REASON_REFUSAL else "error"
        text = detail if self._policy.show_errors and detail else summary
        # `useChat` reads nothing after an error, so that goes last.
        return [{"type": "finish", "finishReason": reason}, {"type": "error", "errorText": text}]

    def _set(self, **changes: Any) -> list[Chunk]:
        before, self._metadata = self._metadata, self._metadata | changes
        if before == self._metadata:
            return []
        return [{"type": "message-metadata", "messageMetadata": {"noeta": self._metadata}}]
