"""The calls that are open at one instant of a log, and the events that open and close them."""

from collections import OrderedDict, deque
from collections.abc import Iterable
from copy import copy

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.extensions import FRAMEWORK_EXTENSION
from noeta_server.kernel.agent.journal import MODEL, Entry
from noeta_server.kernel.task.events import is_unknown
from noeta_server.kernel.task.usage import DROPPED_REPLY
from noeta_server.kernel.timeline.spans import Books, Span

_entry = msgspec.json.Decoder(Entry).decode
_TURN_ENDS = ("turn_failed", "turn_stopped", "turn_done")
# How the result of a call says that a crash cut it short.
_CRASHED = "its runner stopped"


class OpenCalls:
    def __init__(self, books: Books) -> None:
        self.books = books
        # A reply does not name its call, so it is taken to answer the oldest.
        self._models: deque[Span] = deque()
        # By the id of a tool call or the number of a step, oldest first.
        self._tools: OrderedDict[str, Span] = OrderedDict()
        # A model call of a hook or a tool. Its end may leave no record, so the next event closes it.
        self._aside: Span | None = None
        # Only another framework's agent has several model calls at once.
        self._by_framework = False

    def counting(self) -> Span | None:
        """The call that the present instant goes to."""
        if self._models:
            return self._models[0]
        return self._aside or next(iter(self._tools.values()), None)

    def fork(self, also: Iterable[Span]) -> "OpenCalls":
        """Copy these calls, into books of their own. `also` are copies of any other open spans."""
        other = copy(self)
        other._models, other._aside = deque(map(copy, self._models)), copy(self._aside)
        other._tools = OrderedDict((key, copy(span)) for key, span in self._tools.items())
        other.books = self.books.fork([*also, *other._all()])
        return other

    def _all(self) -> list[Span]:
        return [*self._models, *self._tools.values(), *filter(None, [self._aside])]

    def close_all(self) -> None:
        for span in self._all():
            span.end = self.books.now
        self._models.clear()
        self._tools.clear()
        self._aside = None

    def open_aside(self, model: str) -> None:
        self.close_aside()
        self._aside = self.books.open(pb.TIME_KIND_MODEL, model)

    def close_aside(self) -> None:
        if self._aside:
            self._aside.end, self._aside = self.books.now, None

    def apply(self, kind: str | None, event: pb.Event) -> None:
        if kind == "model_called":
            if not self._by_framework:
                self._close_model()
            self._models.append(self.books.open(pb.TIME_KIND_MODEL, event.model_called.model))
        elif kind == "model_replied":
            self._close_model()
        elif kind == "tool_started":
            self._open_tool(event.tool_started.call.id, event.tool_started.call.name)
        elif kind == "tool_finished":
            self._close_tool(event.tool_finished.result.call_id)
        elif kind == "extension_recorded":
            recorded = event.extension_recorded
            owner = recorded.WhichOneof("record")
            if owner == "workflow":
                self._workflow_record(recorded.workflow)
            elif owner == "core":
                self._core_record(recorded.core)
            elif recorded.plugin.extension == FRAMEWORK_EXTENSION:
                self._framework_record(recorded.plugin)

    def _workflow_record(self, record: pb.WorkflowRecord) -> None:
        kind = record.WhichOneof("kind")
        if kind == "step_started" and not record.step_started.reused:
            self._open_tool(str(record.step_started.call), record.step_started.name)
        elif kind == "step_finished":
            self._close_tool(str(record.step_finished.call))

    def _core_record(self, record: pb.CoreRecord) -> None:
        kind = record.WhichOneof("kind")
        if kind == "retry" and record.retry.call_id:
            self._close_tool(record.retry.call_id)
        elif kind == "parked":
            self._close_tool(record.parked.call_id)
        elif kind in ("retry", "continued") or (
            record.spent.purpose == DROPPED_REPLY and not self._by_framework
        ):
            self._close_model()
        elif kind in _TURN_ENDS:
            self.close_all()

    def _framework_record(self, record: pb.PluginRecord) -> None:
        self._by_framework = True
        if record.kind in ("answered", "gave_up"):
            self.close_all()
        elif record.kind == "result" and self._models and '"raised"' in record.data_json:
            try:
                entry = _entry(record.data_json)
            except msgspec.DecodeError:
                return
            if entry.raised and entry.key.startswith(MODEL):
                self._close_model()

    def _close_model(self) -> None:
        if self._models:
            self._models.popleft().end = self.books.now

    def _open_tool(self, key: str, name: str) -> None:
        self._close_tool(key)
        self._tools[key] = self.books.open(pb.TIME_KIND_TOOL, name)

    def _close_tool(self, key: str) -> None:
        if span := self._tools.pop(key, None):
            span.end = self.books.now

    def were_cut_short(self, append: Iterable[pb.Event]) -> bool:
        """Whether these events are a new runner's, which found the open calls with no result.

        This is for logs that have no transitions to say so.
        """
        for event in append:
            recorded = event.extension_recorded
            run = recorded.workflow
            if event.HasField("model_replied") or recorded.core.HasField("retry"):
                return False
            if (
                (self._models and event.model_called.attempt > 1)
                or (event.HasField("tool_started") and event.tool_started.call.id in self._tools)
                or (run.step_started.attempt > 1 and str(run.step_started.call) in self._tools)
                or (run.step_finished.unknown and _CRASHED in run.step_finished.error)
                or event.waiting.blocked.cause == pb.BLOCK_CAUSE_RESTART_LIMIT
                or (
                    is_unknown(event.tool_finished)
                    and any(_CRASHED in block.text for block in event.tool_finished.result.content)
                )
            ):
                return True
        return False
