"""A turn's tool calls as chunks."""

from contextlib import suppress
from typing import Any

from noeta_client import v1 as pb
from noeta_client.ai_sdk.policy import Policy, public_id
from noeta_client.ai_sdk.wire import Chunk
from noeta_client.content import text_of
from noeta_client.contract.text import checked_json, from_json
from noeta_client.contract.waits import call_id_of

# "Failed" would tell the user that nothing happened, and they might ask for a second booking or payment.
_ERROR_BY_OUTCOME = {
    "unknown": "The tool call was interrupted, and may have taken effect.",
    "not_started": "The tool call did not run.",
}


class Calls:
    """A call appears when it starts, asks or ends, and not when the model writes it.

    `useChat` sends approvals only once every call that it knows of is settled, and a call that is in line
    behind an approval never would be.
    """

    def __init__(self, task_id: str, policy: Policy) -> None:
        self._task_id, self._policy = task_id, policy
        self._uses: dict[str, pb.ToolUse] = {}
        self._shown: set[str] = set()
        # The browser would take a second input for one of these as another call.
        self._of_earlier_steps: set[str] = set()
        # The calls that the browser's user was asked to approve, and so has seen the input of.
        self._offered: set[str] = set()
        self._denials: dict[str, str] = {}
        # The calls that have started and not finished, such as a question that has no answer yet.
        self.running: set[str] = set()

    def begin_step(self) -> None:
        self._of_earlier_steps |= self._shown

    def note_use(self, use: pb.ToolUse) -> None:
        self._uses[use.id] = use

    def note_answer(self, answer: pb.Answer) -> None:
        if answer.decision == pb.DECISION_DENY:
            self._denials[call_id_of(answer.request_id)] = answer.request_id

    def started(self, use: pb.ToolUse) -> list[Chunk]:
        self.running.add(use.id)
        return self._show(use)

    def _show(self, use: pb.ToolUse) -> list[Chunk]:
        shows = self._policy.shows(use.name)
        # An input that was shown for an approval is not blanked when the call starts.
        return [] if use.id in self._offered and not shows else self._input(use, shows)

    def _input(self, use: pb.ToolUse, shows: bool) -> list[Chunk]:
        self.note_use(use)
        if use.id in self._of_earlier_steps:
            return []
        self._shown.add(use.id)
        given = from_json(use.input_json, {}) if shows else {}
        # Without `providerExecuted`, the browser would try to run the tool itself.
        fields = {"toolName": use.name, "input": given, "providerExecuted": True}
        return [_chunk("input-available", use.id, **fields)]

    def note_offered(self, call_ids: list[str]) -> None:
        """The browser has these parts from an earlier stream, with their inputs, which must stay."""
        self._offered.update(call_ids)
        self._shown.update(call_ids)

    def asks(self, request: pb.PendingRequest) -> list[Chunk]:
        call_id = call_id_of(request.request_id)
        if offered := self._policy.may_answer(request):
            self._offered.add(call_id)
        use = pb.ToolUse(id=call_id, name=request.tool, input_json=request.input_json)
        chunks = self._input(use, offered or self._policy.shows(use.name))
        if offered:
            chunks.append(_chunk("approval-request", call_id, approvalId=public_id(request)))
        return chunks

    def finished(self, event: pb.ToolFinished) -> list[Chunk]:
        result, call_id = event.result, event.result.call_id
        self.running.discard(call_id)
        if (use := self._uses.get(call_id)) is None:
            return []
        chunks = [] if call_id in self._shown else self._show(use)
        text = text_of(result.content)
        if not result.is_error:
            output = _value_of(text) if self._policy.shows(use.name) else None
            return [*chunks, _chunk("output-available", call_id, output=output)]
        if request_id := self._denials.get(call_id):
            if call_id not in self._offered:
                # The SDK's types promise that a denied part has an `approval`.
                denied = pb.PendingRequest(task_id=self._task_id, request_id=request_id)
                chunks.append(_chunk("approval-request", call_id, approvalId=public_id(denied)))
            return [*chunks, _chunk("output-denied", call_id)]
        outcome = str(from_json(event.meta_json, {}).get("outcome"))
        why = text if self._policy.show_errors else _ERROR_BY_OUTCOME.get(outcome, "The tool call failed.")
        return [*chunks, _chunk("output-error", call_id, errorText=why)]


def _chunk(what: str, call_id: str, **fields: Any) -> Chunk:
    return {"type": f"tool-{what}", "toolCallId": call_id, **fields}


def _value_of(text: str) -> Any:
    """A tool's object or list is logged as JSON text."""
    if text.startswith(("{", "[")):
        with suppress(ValueError):
            return from_json(checked_json(text))
    return text
