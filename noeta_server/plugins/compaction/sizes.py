"""How full the window is, and where a conversation may be cut."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_client.contract.usage import input_tokens
from noeta_server.kernel.agent.tokens import block_tokens, fixed_tokens, tokens
from noeta_server.sdk.context import TaskView, backend_of

# What follows a cut may have to be recorded by value, in one event.
_TAIL_BYTES = 2 * MIB


def request_tokens(view: TaskView) -> int:
    """The provider's own count as far as it goes, and an estimate of the rest."""
    history = backend_of(view).state.history
    usage, measured = history.last_usage, history.conversation.measured
    if usage is not None and measured and (read := input_tokens(usage)):
        return read + usage.output + tokens(view.messages[measured:])
    return fixed_tokens(view.request()) + tokens(view.messages)


def holds_results(message: pb.Message) -> bool:
    return bool(message.content) and message.content[0].HasField("tool_result")


def tail_start(messages: Sequence[pb.Message], budget: int) -> int:
    """Where the newest whole exchanges that fit the budget begin. The very last always counts."""
    start, size = len(messages), 0
    for index in reversed(range(len(messages))):
        budget -= block_tokens(messages[index].content)
        size += messages[index].ByteSize()
        if (budget < 0 or size > _TAIL_BYTES) and start < len(messages):
            break
        if not holds_results(messages[index]):
            start = index
    return start
