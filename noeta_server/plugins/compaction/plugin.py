"""When to shorten old results, when to summarize, and what a summary leaves in place."""

from collections.abc import Awaitable, Sequence
from types import MappingProxyType

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server.kernel.agent import repairs
from noeta_server.kernel.agent.tokens import BYTES_PER_TOKEN, block_tokens, tokens
from noeta_server.plugins.compaction import sizes, summary
from noeta_server.plugins.results import read_result, reader
from noeta_server.sdk.context import TaskView, backend_of
from noeta_server.sdk.model import ModelError
from noeta_server.sdk.plugin import Plugin

COMMAND = "/compact"
# As fractions of the window.
_RECENT = 0.15
_WORTH_SAVING = 0.1
_VERBATIM = 0.03
_PIECE = 0.4
_STUB_TOKENS = 100
# For a summary by a model that states no window.
_ASSUMED_WINDOW = 100_000


class Compaction(Plugin):
    """`elide_at` and `summarize_at` are fractions of the window, which is the model's unless given."""

    name = "compaction"
    prompts = MappingProxyType({"summary": summary.PROMPT})

    def __init__(
        self, *, window: int | None = None, elide_at: float = 0.5, summarize_at: float = 0.8
    ) -> None:
        self._window, self._elide_at, self._summarize_at = window, elide_at, summarize_at

    def before_model(self, view: TaskView) -> Awaitable[None] | None:
        turn, window = backend_of(view).state.turn, self._window or view.model.context_window
        if not turn.model_calls and (focus := _requested(view.messages)) is not None:
            return self._summarize(view, window or _ASSUMED_WINDOW, len(view.messages), focus)
        if turn.overflows:
            return self._on_overflow(view, window or _ASSUMED_WINDOW)
        if window is None or (used := sizes.request_tokens(view)) < window * min(
            self._elide_at, self._summarize_at
        ):
            return None
        cut = sizes.tail_start(view.messages, int(window * _RECENT))
        stubs, saved = _stubs(view.messages[:cut])
        # Each change costs the provider's cache, so none is made for a small gain.
        if (
            used - saved >= window * self._summarize_at
            and tokens(view.messages[:cut]) > 2 * window * _WORTH_SAVING
        ):
            return self._summarize(view, window, cut)
        if saved >= window * _WORTH_SAVING:
            _elide(view, stubs)
        return None

    async def _on_overflow(self, view: TaskView, window: int) -> None:
        """The estimate was too low, so trust only the refusal: first summarize, then shorten every result."""
        window = min(window, sizes.request_tokens(view))
        cut = sizes.tail_start(view.messages, int(window * _RECENT))
        if (
            backend_of(view).state.turn.overflows == 1
            and tokens(view.messages[:cut]) > window * _WORTH_SAVING
        ):
            await self._summarize(view, window, cut)
        elif stubs := _stubs(view.messages)[0]:
            _elide(view, stubs)

    async def _summarize(self, view: TaskView, window: int, cut: int, focus: str = "") -> None:
        conversation = backend_of(view).state.history.conversation
        head = conversation.messages[:cut]
        shown = repairs.without_refused(backend_of(view).state, view.model.name, head)
        try:
            text, cost = await summary.summarize(
                view, shown, max(int(window * _PIECE * BYTES_PER_TOKEN), 1_000), focus
            )
        except ModelError as error:
            view.fail_turn(
                "context_overflow" if error.fault == "overflow" else "llm_error", f"no summary: {error}"
            )
            return
        through = max(conversation.seqs[:cut])
        # One event may have added messages on both sides of the cut, and `through` takes all or none of them.
        straddling = [
            m
            for m, seq in zip(conversation.messages[cut:], conversation.seqs[cut:], strict=True)
            if seq <= through
        ]
        asked = [
            m for m in head if m.origin in (pb.ORIGIN_HUMAN, pb.ORIGIN_AGENT) and _requested([m]) is None
        ]
        tail = conversation.messages[cut:]
        latest = asked[1:][-1:] if tail and not any(m.origin == pb.ORIGIN_HUMAN for m in tail) else []
        room = int(window * _VERBATIM)
        view.compact(
            pb.Compacted(
                summary=text,
                through=through,
                usage=cost,
                lead=_fitting(asked[:1], room),
                kept=[*_fitting(latest, room), *straddling],
                after=_fitting([m for m in head if m.origin == pb.ORIGIN_MEMORY], room),
            )
        )
        view.notify("The conversation was summarized to make room.", kind="compacted")
        if not tail:
            view.end_turn()


def _requested(messages: Sequence[pb.Message]) -> str | None:
    """The words after the command, if that is what the person has just typed."""
    if messages and messages[-1].origin == pb.ORIGIN_HUMAN:
        command, *focus = text_of(messages[-1].content).split(maxsplit=1) or [""]
        if command.lower() == COMMAND:
            return "".join(focus)
    return None


def _fitting(messages: Sequence[pb.Message], room: int) -> list[pb.Message]:
    """The newest of them that fit. Bytes count in full here, since these are recorded by value."""
    found: list[pb.Message] = []
    for message in reversed(messages):
        if (room := room - message.ByteSize() // BYTES_PER_TOKEN) >= 0:
            found.insert(0, message)
    return found


def _stubs(messages: Sequence[pb.Message]) -> tuple[list[pb.ToolResult], int]:
    """A stub for each long result, and the tokens that they save."""
    stubs, saved = [], 0
    for message in filter(sizes.holds_results, messages):
        for result in (block.tool_result for block in message.content):
            if (size := block_tokens(result.content)) > _STUB_TOKENS:
                text = f'[Removed to make room; see {read_result.name}(call_id="{result.call_id}").]'
                stubs.append(
                    pb.ToolResult(
                        call_id=result.call_id, is_error=result.is_error, content=[pb.Block(text=text)]
                    )
                )
                saved += size - block_tokens(stubs[-1].content)
    return stubs, saved


def _elide(view: TaskView, stubs: list[pb.ToolResult]) -> None:
    if read_result.name not in backend_of(view).state.history.loaded:
        stubs[0].content.append(reader())
    view.record("elided", {"call_ids": [stub.call_id for stub in stubs]}, replace=stubs)
