"""Folding a log together with the plugins' own states."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json
from noeta_server.kernel.agent.fold import apply
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task.errors import describe


class Record(msgspec.Struct, frozen=True):
    """What a reducer is given.

    A plugin's record has its JSON value as `data`. Those of the extensions "core" and "inbox" have the
    protobuf message of their kind.
    """

    extension: str
    kind: str
    data: Any
    seq: int
    # Who posted an inbox item.
    by: str = ""


class Reducer(msgspec.Struct, frozen=True):
    name: str
    folds: tuple[str, ...]
    initial: Callable[[], Any]
    reduce: Callable[[Any, Record], Any]
    # Changes whenever the two functions might fold a log differently.
    version: str


class Folding:
    """The kernel's fold, extended by a set of reducers."""

    def __init__(self, reducers: Iterable[Reducer] = ()) -> None:
        self.reducers = tuple(reducers)
        self._by_extension: dict[str, list[Reducer]] = {}
        for reducer in self.reducers:
            for extension in {reducer.name, *reducer.folds}:
                self._by_extension.setdefault(extension, []).append(reducer)
        self.apply = self._apply if self.reducers else apply

    def _apply(self, state: AgentState, event: pb.Event) -> None:
        apply(state, event)
        kind = event.WhichOneof("type")
        if kind == "extension_recorded":
            self._reduce_record(state, event.extension_recorded)
        elif kind == "input_taken" and "inbox" in self._by_extension:
            for record in _inbox_records(event.input_taken, state.seq):
                _reduce(state, self._by_extension["inbox"], record)
        elif kind == "task_created":
            for reducer in self.reducers:
                if reducer.name not in state.history.plugins:
                    _store(state, reducer, "initial", reducer.initial)

    def _reduce_record(self, state: AgentState, recorded: pb.ExtensionRecorded) -> None:
        owner = recorded.WhichOneof("record") or ""
        if owner == "plugin":
            plugin = recorded.plugin
            if reducers := self._by_extension.get(plugin.extension):
                _reduce(
                    state,
                    reducers,
                    Record(plugin.extension, plugin.kind, from_json(plugin.data_json), state.seq),
                )
            return
        typed = getattr(recorded, owner)
        kind = typed.WhichOneof("kind")
        # Any plugin may hold something derived from an erased message.
        if listeners := self.reducers if kind == "erased" else self._by_extension.get(owner):
            _reduce(state, listeners, Record(owner, kind, getattr(typed, kind), state.seq))


def _inbox_records(taken: pb.InputTaken, seq: int) -> Iterator[Record]:
    for item in taken.items:
        kind = item.body.WhichOneof("kind") or ""
        yield Record("inbox", kind, getattr(item.body, kind), seq, item.by)


def _reduce(state: AgentState, reducers: Iterable[Reducer], record: Record) -> None:
    for reducer in reducers:
        _store(state, reducer, "reduce", reducer.reduce, state.history.plugins.get(reducer.name), record)


def _store(
    state: AgentState, reducer: Reducer, method: str, function: Callable[..., Any], *args: Any
) -> None:
    """A failure is only noted, so that the event is folded whole and can still be committed."""
    history = state.history
    if not history.plugin_error:
        try:
            history.plugins[reducer.name] = function(*args)
        except BaseException as error:
            history.plugin_error = f"{reducer.name}.{method} failed at event {state.seq}: {describe(error)}"
