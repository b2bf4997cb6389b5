"""From what a model returned to what the log records. Nothing stored here can spoil a later request."""

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.limits import ITEM_BYTES, MIB
from noeta_client.contract.text import checked_json, clip
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task import events
from noeta_server.kernel.task.usage import DROPPED_REPLY

MAX_CONTINUES = 3
EMPTY_REPLY = "empty_reply"
REFUSED = "the model refused"
_ID_CHARS = 64
_GO_ON = "Your reply was cut off at the output limit. Go on from exactly where it stopped."
_NUDGE = "Your reply was empty. Answer, or call a tool."


def reply_events(state: AgentState, response: pb.ModelResponse) -> list[pb.Event]:
    """The reply, repaired, and whatever its stop reason calls for."""
    event = pb.Event()
    reply = event.model_replied.response
    reply.CopyFrom(response)
    reply.message.role = pb.ROLE_ASSISTANT
    stop = reply.stop_reason
    if stop == pb.STOP_REASON_REFUSAL:
        return _refused(event, reply)
    has_calls = repair_calls(state, reply.message, cut=stop == pb.STOP_REASON_MAX_TOKENS)
    if event.ByteSize() > ITEM_BYTES:
        return [
            dropped_reply(reply),
            events.turn_failed("llm_error", f"the reply is over {ITEM_BYTES // MIB} MiB"),
        ]
    if has_calls:
        return [event]
    recorded = [event] if _has_text(reply) else []
    if stop == pb.STOP_REASON_MAX_TOKENS:
        return recorded + _after_limit(state, None if recorded else reply)
    return recorded or _after_empty(state, reply)


def shown_reply(state: AgentState, response: pb.ModelResponse) -> pb.Event:
    """The event of a reply that another framework acts on. Only people read it, so it may be cut short."""
    event = pb.Event()
    reply = event.model_replied.response
    reply.CopyFrom(response)
    reply.message.role = pb.ROLE_ASSISTANT
    repair_calls(state, reply.message, cut=reply.stop_reason == pb.STOP_REASON_MAX_TOKENS)
    if event.ByteSize() > ITEM_BYTES:
        # A character takes up to four bytes.
        share = ITEM_BYTES // (8 * len(reply.message.content))
        for block in reply.message.content:
            if block.text:
                block.text = clip(block.text, share)
            elif block.thinking.text:
                block.thinking.text = clip(block.thinking.text, share)
            elif len(block.tool_use.input_json) > share:
                block.tool_use.input_json = "{}"
    return event


def _has_text(reply: pb.ModelResponse) -> bool:
    return any(block.text.strip() for block in reply.message.content)


def dropped_reply(reply: pb.ModelResponse) -> pb.Event:
    """The record of what a reply cost, for one that is not kept."""
    return events.core(spent=pb.Spent(model=reply.model, usage=reply.usage, purpose=DROPPED_REPLY))


def _refused(event: pb.Event, reply: pb.ModelResponse) -> list[pb.Event]:
    content = reply.message.content
    for index in reversed(range(len(content))):
        if content[index].HasField("tool_use"):
            del content[index]
    kept = event if _has_text(reply) else dropped_reply(reply)
    return [kept, events.turn_failed("llm_error", refusal_text(reply))]


def refusal_text(reply: pb.ModelResponse) -> str:
    return f"{REFUSED} ({reply.stop_detail})" if reply.stop_detail else REFUSED


def _after_limit(state: AgentState, dropped: pb.ModelResponse | None) -> list[pb.Event]:
    if state.turn.continues.get("", 0) < MAX_CONTINUES:
        record = pb.Continued(model=dropped.model, usage=dropped.usage) if dropped else pb.Continued()
        return [events.core(text_message(_GO_ON, pb.ORIGIN_SYSTEM), continued=record)]
    cut = events.notice("The answer is incomplete: the model kept reaching its output limit.", "output_limit")
    return [cut] if dropped is None else [cut, *_give_up(state, dropped)]


def _after_empty(state: AgentState, dropped: pb.ModelResponse) -> list[pb.Event]:
    if EMPTY_REPLY in state.turn.continues or state.turn.joining:
        return _give_up(state, dropped)
    record = pb.Continued(reason=EMPTY_REPLY, model=dropped.model, usage=dropped.usage)
    return [events.core(text_message(_NUDGE, pb.ORIGIN_SYSTEM), continued=record)]


def _give_up(state: AgentState, dropped: pb.ModelResponse) -> list[pb.Event]:
    done = events.core(turn_done=pb.TurnDone(reason=EMPTY_REPLY, model=dropped.model, usage=dropped.usage))
    if state.config.one_shot and not (state.turn.joining and state.turn.answer):
        return [done, events.turn_failed("llm_error", "the model's replies were empty")]
    return [done]


def repair_calls(state: AgentState, message: pb.Message, *, cut: bool) -> bool:
    """Give each call a unique id and an object as its input. Return whether there are any."""
    used = state.history.call_ids
    fresh: set[str] = set()
    for block in message.content[:]:
        if not block.HasField("tool_use"):
            continue
        use = block.tool_use
        id = use.id
        if not id or id in used or id in fresh or not _is_plain(id):
            number = len(used) + len(fresh) + 1
            while (id := f"call_{number}") in used or id in fresh:
                number += 1
            use.id = id
        fresh.add(id)
        _repair_input(use, cut=cut)
    return bool(fresh)


def _is_plain(id: str) -> bool:
    """Ids become request ids and dedupe keys, and "#" separates a request's number."""
    return len(id) <= _ID_CHARS and id.isascii() and id.isprintable() and "#" not in id


def _repair_input(use: pb.ToolUse, *, cut: bool) -> None:
    sent = use.input_json
    # Servers send nothing for a call with no arguments, but so does a reply cut before the first.
    text = sent.strip() or ("" if cut else "{}")
    try:
        text = checked_json(text)
    except ValueError:
        text = ""
    if not text.startswith("{"):
        use.input_json, use.invalid_input = "{}", clip(sent, events.ERROR_CHARS)
    elif text is not sent:
        use.input_json = text
