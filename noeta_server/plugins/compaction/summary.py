"""Asking the model for a summary, in as many pieces as its window needs."""

from collections.abc import Iterator, Sequence

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_client.contract.text import clip
from noeta_client.contract.usage import add_usage
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.sdk.context import TaskView
from noeta_server.sdk.model import ModelError

PROMPT = """\
You condense a conversation between a user and an agent, so that the agent can carry on from your summary \
alone. Keep what the user wants and has decided, what was done and what came of it, exact names, paths, ids \
and figures, and what remains to do. Say which actions must not be repeated. Write only the summary."""

_RESULT_CHARS = 4_000
_SHRINKS = 3
# A piece that the provider refuses is halved until it is this short, and then left out.
_LEAST_CHARS = 500
_MOST_GAPS = 8
_GAP = "[A part was left out here, because the model's provider refused it.]"


async def summarize(
    view: TaskView, messages: Sequence[pb.Message], piece_chars: int, focus: str
) -> tuple[str, pb.Usage]:
    """The summary and its cost. Raises ModelError."""
    text = "\n".join(clip(line, piece_chars // 2) for message in messages for line in _lines(message))
    system = "\n".join(filter(None, (view.prompt("summary"), focus)))
    summary, cost, shrinks = "", pb.Usage(), 0
    size, gaps, skip = piece_chars, 0, False
    while text:
        piece = _GAP if skip else text[:size]
        before = f"The summary of what came before:\n{summary}\n\n" if summary else ""
        ask = text_message(f"{before}The conversation:\n{piece}\n\nNow write the summary.")
        try:
            response = await view.complete(
                ModelRequest(messages=[ask], system=system, task_id=view.task_id, purpose="summary")
            )
        except ModelError as error:
            if error.refused and not skip and gaps < _MOST_GAPS:
                skip = len(piece) <= _LEAST_CHARS
                size = len(piece) if skip else len(piece) // 2
            elif error.fault == "overflow" and (shrinks := shrinks + 1) <= _SHRINKS:
                size = piece_chars = piece_chars // 2
            else:
                raise
            continue
        add_usage(cost, response.usage)
        # Bounded, or a model that only repeats its input would leave nothing smaller.
        summary, text = clip(text_of(response.message.content).strip(), piece_chars // 3), text[size:]
        if skip:
            size, gaps, skip = piece_chars, gaps + 1, False
        else:
            # Pieces grow back slowly, since what was refused is probably just ahead.
            size = min(size + size // 2, piece_chars)
        if not summary or response.stop_reason == pb.STOP_REASON_REFUSAL:
            raise ModelError("the model gave no summary")
    return summary, cost


def _lines(message: pb.Message) -> Iterator[str]:
    """As plain text, which any provider accepts whatever the tools and wherever a piece ends."""
    speaker = (
        "Agent"
        if message.role == pb.ROLE_ASSISTANT
        else "User"
        if message.origin == pb.ORIGIN_HUMAN
        else "Context"
    )
    for block in message.content:
        match block.WhichOneof("kind"):
            case "text":
                yield f"{speaker}: {block.text}"
            case "image":
                yield f"{speaker}: [an image]"
            case "document":
                yield f"{speaker}: [the PDF {block.document.name}]"
            case "tool_use":
                use = block.tool_use
                yield f"Agent calls {use.name} (id {use.id}): {clip(use.input_json, _RESULT_CHARS)}"
            case "tool_result":
                result = block.tool_result
                label = "Error from" if result.is_error else "Result of"
                yield f"{label} {result.call_id}: {clip(text_of(result.content), _RESULT_CHARS)}"
