"""The messages that a model sees, and the few ways in which earlier ones may change."""

from collections.abc import Collection, Iterable

import msgspec

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server.kernel.task.scope import Scope

_SUMMARY_HEAD = "The conversation so far was summarized to make room:\n\n"
_ERASABLE = (pb.ORIGIN_HUMAN, pb.ORIGIN_INLINE)


class Utterance(msgspec.Struct, array_like=True):
    """A message on its way into the conversation."""

    message: pb.Message
    # The seq of the InputTaken that brought it, which is how an erasure names it.
    source: int = 0
    # The scope that its turn must have. With None, any will do.
    scope: Scope | None = None
    # Its inbox seq, if its sender waits for a reply to it alone.
    asked: int = 0
    # The name that its sender gave it, if any.
    message_id: str = ""

    def erased_by(self, seqs: Collection[int]) -> bool:
        return self.source in seqs and self.message.origin in _ERASABLE


class Conversation(msgspec.Struct):
    """Three parallel lists, so that a request can use `messages` without copying it."""

    messages: list[pb.Message] = []
    # The seq at which each message joined; 1 for those inherited through a fork.
    seqs: list[int] = []
    sources: list[int] = []
    # Counts changes other than appends, so that incremental readers know when to start over.
    rewrites: int = 0
    # How many leading messages the newest reply's usage covers; 0 once they have changed.
    measured: int = 0

    def append(self, message: pb.Message, seq: int, source: int = 0) -> None:
        self.messages.append(message)
        self.seqs.append(seq)
        self.sources.append(source)

    def inherit(self) -> None:
        """Seqs of the source's log mean nothing in a fork's."""
        self.seqs = [1] * len(self.messages)
        self.sources = [0] * len(self.messages)

    def erase(self, seqs: Collection[int]) -> int:
        """Return how many messages left."""
        gone = [
            i
            for i, pair in enumerate(zip(self.messages, self.sources, strict=True))
            if Utterance(*pair).erased_by(seqs)
        ]
        for index in reversed(gone):
            del self.messages[index], self.seqs[index], self.sources[index]
        if gone:
            self.changed_from(gone[0])
        return len(gone)

    def replace_results(self, results: Iterable[pb.ToolResult]) -> None:
        stubs = {result.call_id: result for result in results}
        first = len(self.messages)
        for index, message in enumerate(self.messages):
            if any(block.tool_result.call_id in stubs for block in message.content):
                first = min(first, index)
                blocks = [
                    pb.Block(tool_result=stub) if (stub := stubs.get(block.tool_result.call_id)) else block
                    for block in message.content
                ]
                self.messages[index] = _with_blocks(message, blocks)
        self.changed_from(first)

    def compact(self, compacted: pb.Compacted, seq: int) -> None:
        through = compacted.through
        head = [
            *compacted.lead,
            text_message(_SUMMARY_HEAD + compacted.summary, pb.ORIGIN_SYSTEM),
            *compacted.kept,
        ]
        rows = [(message, through, 0) for message in head]
        rows += [row for row in zip(self.messages, self.seqs, self.sources, strict=True) if row[1] > through]
        end = len(rows)
        while rows[end - 1][0].role == pb.ROLE_SYSTEM:
            end -= 1
        rows[end:end] = [(message, seq, 0) for message in compacted.after]
        self.messages, self.seqs, self.sources = [], [], []
        for row in rows:
            self.append(*row)
        self.changed_from(0)

    def void_steps(self, from_seq: int) -> int:
        """Remove replies from that seq on, with their results and nudges. Return how many there were."""
        start = next((index for index, seq in enumerate(self.seqs) if seq >= from_seq), len(self.seqs))
        rows = list(zip(self.messages, self.seqs, self.sources, strict=True))[start:]
        del self.messages[start:], self.seqs[start:], self.sources[start:]
        replies = [seq for message, seq, _ in rows if message.role == pb.ROLE_ASSISTANT]
        for message, seq, source in rows:
            # Beside results there may be words that a person added to an approval.
            blocks = [block for block in message.content if not block.HasField("tool_result")]
            nudge = message.origin == pb.ORIGIN_SYSTEM and not source and seq - 1 in replies
            if blocks and message.role != pb.ROLE_ASSISTANT and not nudge:
                self.append(_with_blocks(message, blocks), seq, source)
        self.changed_from(start)
        return len(replies)

    def changed_from(self, start: int, *, drop_extras: bool = False) -> None:
        """Drop thinking from `start` on: providers bind it to everything that came before it."""
        self.rewrites += 1
        self.measured = 0
        self.messages[start:] = [without_thinking(each, drop_extras) for each in self.messages[start:]]


def without_thinking(message: pb.Message, drop_extras: bool) -> pb.Message:
    if message.role != pb.ROLE_ASSISTANT:
        return message
    blocks = [block for block in message.content if not block.HasField("thinking")]
    if len(blocks) == len(message.content) and not drop_extras:
        return message
    changed = _with_blocks(message, blocks)
    for block in changed.content if drop_extras else ():
        block.ClearField("extras")
    return changed


def _with_blocks(message: pb.Message, blocks: list[pb.Block]) -> pb.Message:
    return pb.Message(role=message.role, origin=message.origin, content=blocks)
