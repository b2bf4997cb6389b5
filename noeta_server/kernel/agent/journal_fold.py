"""Folding the events of an agent that another framework runs.

Its replies and results stay out of the conversation, which then holds only what was said to it. Several
replies may have calls open at once, and only the framework knows when the turn has its answer.
"""

from collections.abc import Callable

import msgspec

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract.text import clip
from noeta_server.kernel.agent import turns
from noeta_server.kernel.agent.journal import MODEL, TOOL, Entry, Journal, Opened
from noeta_server.kernel.agent.state import AgentState, ToolCall
from noeta_server.kernel.task.effects import Progress
from noeta_server.kernel.task.state import DamagedLog, NewerLog

_NOTE_CHARS = 1_000
_entry, _opened_call = msgspec.json.Decoder(Entry).decode, msgspec.json.Decoder(Opened).decode


def replied(state: AgentState, response: pb.ModelResponse) -> None:
    history = state.history
    history.replies += 1
    history.last_usage, state.turn.model_call = response.usage, Progress()
    for block in response.message.content[:]:
        if block.HasField("tool_use"):
            _open(state, block.tool_use)


def started(journal: Journal, use: pb.ToolUse) -> None:
    if key := journal.claimed.get(use.id):
        journal.started[key] = use.name


def finished(state: AgentState, journal: Journal, call: ToolCall, result: pb.ToolResult) -> None:
    del state.history.calls[call.id]
    journal.finished[call.id] = result
    if call.inherited:
        journal.inherited.add(call.id)
    if call.starts and call.approvals:
        said = call.edit_note() if call.edit else "", call.approval_note()
        journal.remarks[call.id] = "\n".join(filter(None, said))
    if call.starts:
        arguments, text = (clip(each, _NOTE_CHARS) for each in (call.use.input_json, text_of(result.content)))
        journal.effects.append(f"{call.use.name}({arguments}): {text}")


def record(state: AgentState, recorded: pb.PluginRecord) -> None:
    history = state.history
    try:
        if history.journal is None:
            history.journal = Journal(msgspec.json.decode(recorded.data_json, type=str))
        if recorded.kind not in _HANDLERS:
            raise NewerLog(f"event {state.seq} is a framework's record of an unknown kind")
        _HANDLERS[recorded.kind](state, history.journal, recorded.data_json)
    except msgspec.DecodeError as error:
        raise DamagedLog(f"event {state.seq} is not a framework's record: {error}") from None


def _open(state: AgentState, use: pb.ToolUse) -> None:
    state.history.calls[use.id] = ToolCall(use.id, use)
    state.history.call_ids.add(use.id)


def _began(state: AgentState, journal: Journal, _: str) -> None:
    """A run that failed goes on if nothing has been said since. Otherwise the new run is told what it did."""
    journal.running, count = True, len(state.history.conversation.messages)
    if journal.through == count:
        return
    if journal.rejected:
        journal.absorbed, journal.rejected = journal.through, False
        journal.notes = [(journal.through, note) for _, note in journal.notes]
    if journal.effects:
        head = "[The last attempt did not finish. It had already made these tool calls:"
        journal.notes.append((journal.through, "\n".join([head, *journal.effects]) + "]"))
    journal.clear_run()
    journal.through = count


def _opened(state: AgentState, journal: Journal, data: str) -> None:
    opened = _opened_call(data)
    journal.call_ids[opened.key], journal.newest = opened.call_id, opened.key
    if opened.key.startswith(TOOL):
        journal.claimed[opened.call_id] = opened.key
    if opened.name:
        _open(state, pb.ToolUse(id=opened.call_id, name=opened.name, input_json=opened.input_json))
        journal.announced.setdefault(opened.their_id, []).append(opened.call_id)


def _result(state: AgentState, journal: Journal, data: str) -> None:
    entry = _entry(data)
    journal.results[entry.key], journal.newest = entry, entry.key
    for theirs, ours in entry.calls:
        journal.announced.setdefault(theirs, []).append(ours)
    if entry.raised and entry.key.startswith(MODEL):
        state.turn.model_call = Progress()


def _saved(state: AgentState, journal: Journal, data: str) -> None:
    """The framework may go on from what it saved, without asking for earlier results."""
    journal.saved.append(_entry(data))
    journal.started, journal.newest = {}, ""


def _gave_up(state: AgentState, journal: Journal, data: str) -> None:
    """It names the exceptions that failed the run. A tool's stands until a person retries the turn."""
    keys = msgspec.json.decode(data, type=dict[str, bool])
    journal.forget([key for key in keys if key.startswith(MODEL)])
    journal.fatal = {key: is_safe for key, is_safe in keys.items() if key.startswith(TOOL)}


def _rejected(state: AgentState, journal: Journal, _: str) -> None:
    """The messages are dropped only when another comes, so that a retry is judged on them too."""
    journal.rejected = True


def _answered(state: AgentState, journal: Journal, _: str) -> None:
    journal.history += journal.saved
    journal.rejected = False
    journal.absorbed, journal.notes, journal.running = journal.through, [], False
    journal.clear_run()
    turns.deliver(state)


_HANDLERS: dict[str, Callable[[AgentState, Journal, str], None]] = {
    "began": _began,
    "opened": _opened,
    "result": _result,
    "saved": _saved,
    "gave_up": _gave_up,
    "rejected": _rejected,
    "answered": _answered,
}
