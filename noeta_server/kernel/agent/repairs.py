"""What a model is shown of a conversation once it has refused parts of it.

An item is a text, an image, a document or a call's arguments. It is named by a digest of its content, so
the name holds through compaction and forks. The conversation keeps every item, for other models.
"""

import hashlib
from collections.abc import Collection, Iterator, Sequence

from noeta_client import v1 as pb
from noeta_server.kernel.agent.conversation import without_thinking
from noeta_server.kernel.agent.state import AgentState, Repaired

NOUNS = {"text": "text", "image": "image", "document": "PDF", "tool_use": "tool input"}
_NOTES = {
    "text": "[Some text was left out here, because the model's provider refused it.]",
    "image": "[An image was left out here, because the model's provider refused it.]",
    "document": "[A PDF was left out here, because the model's provider refused it.]",
}
_NO_ARGUMENTS = '{"note":"The arguments were left out, because the provider refused them."}'


def items_in(message: pb.Message) -> Iterator[pb.Block]:
    for outer in message.content:
        for block in outer.tool_result.content if outer.HasField("tool_result") else (outer,):
            if block.WhichOneof("kind") in NOUNS:
                yield block


def key_of(block: pb.Block) -> str:
    kind = block.WhichOneof("kind")
    if kind in ("image", "document"):
        file = getattr(block, kind)
        content = file.blob_id.encode() or file.data
    else:
        content = (block.text or block.tool_use.id + block.tool_use.input_json).encode()
    return f"{kind}:{hashlib.sha256(content).hexdigest()[:16]}"


def kind_of(key: str) -> str:
    return key.partition(":")[0]


def asked(messages: Sequence[pb.Message]) -> set[str]:
    """The texts of the newest request to the agent. An answer without them would be no answer."""
    askers = (pb.ORIGIN_HUMAN, pb.ORIGIN_AGENT)
    newest = next((message for message in reversed(messages) if message.origin in askers), None)
    return {key_of(block) for block in newest.content if block.text} if newest else set()


def keep(state: AgentState) -> None:
    """A reply has come, so the repair that its model was trying lasts. Any others are forgotten."""
    history, turn = state.history, state.turn
    repair, turn.repairs = turn.repairs.get(turn.called), {}
    if repair is None:
        return
    if repair.left_out or repair.image_side:
        repaired = history.repairs.setdefault(repair.model, Repaired())
        repaired.left_out.update(repair.left_out)
        repaired.image_side = repair.image_side or repaired.image_side
    if repair.HasField("changed_from"):
        history.conversation.changed_from(repair.changed_from, drop_extras=repair.drop_extras)


def without_refused(
    state: AgentState, model: str, messages: Sequence[pb.Message], trial: pb.Repair | None = None
) -> Sequence[pb.Message]:
    """The messages with the model's lasting repairs, and with the one on trial."""
    keys = state.history.repairs.get(model, Repaired()).left_out.union(trial.left_out if trial else ())
    if keys:
        keys -= asked(state.history.conversation.messages)
        messages = [_with_notes(message, keys) for message in messages]
    if trial and trial.HasField("changed_from"):
        start = trial.changed_from
        messages = [
            *messages[:start],
            *(without_thinking(each, trial.drop_extras) for each in messages[start:]),
        ]
    return messages


def _with_notes(message: pb.Message, keys: Collection[str]) -> pb.Message:
    refused = [key_of(block) in keys for block in items_in(message)]
    if not any(refused):
        return message
    changed = pb.Message()
    changed.CopyFrom(message)
    for block, is_refused in zip(items_in(changed), refused, strict=True):
        if is_refused and block.HasField("tool_use"):
            block.tool_use.input_json = _NO_ARGUMENTS
        elif is_refused:
            block.text = _NOTES[block.WhichOneof("kind") or ""]
    return changed
