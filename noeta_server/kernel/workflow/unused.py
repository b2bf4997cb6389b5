"""The recorded calls that a replay has passed and has not asked for."""

from collections import OrderedDict, defaultdict
from collections.abc import Iterable, Iterator

from noeta_client import v1 as pb
from noeta_server.kernel.workflow.state import Key, RecordedCall

_Calls = OrderedDict[int, RecordedCall]


class UnusedCalls:
    def __init__(self) -> None:
        self._by_key: dict[Key, _Calls] = {}
        # Those that are not void, under each of the labels that `_labels` gives them.
        self._by_label: defaultdict[tuple[str, ...], _Calls] = defaultdict(OrderedDict)
        self.standing: dict[int, RecordedCall] = {}

    def add(self, call: RecordedCall) -> None:
        self._by_key.setdefault(call.key, OrderedDict())[call.number] = call
        if not call.void:
            self.standing[call.number] = call
            for label in _labels(call):
                self._by_label[label][call.number] = call

    def __contains__(self, call: RecordedCall) -> bool:
        return call.number in self._by_key.get(call.key, ())

    def take(self, keys: Iterable[Key]) -> RecordedCall | None:
        """The oldest call under the first of these keys that has any."""
        for key in keys if self._by_key else ():
            for call in self._by_key.get(key, {}).values():
                if not call.discarded:
                    self.remove(call)
                    return call
        return None

    def remove(self, call: RecordedCall) -> None:
        del self._by_key[call.key][call.number]
        self.forget_standing(call)

    def forget_standing(self, call: RecordedCall) -> None:
        """It has been used, or has become void."""
        if self.standing.pop(call.number, None):
            for label in _labels(call):
                del self._by_label[label][call.number]

    def of_kind(self, kind: str) -> Iterator[RecordedCall]:
        """For any kind but a step."""
        return iter(self._by_label.get((kind,), {}).values())

    def steps_like(self, start: pb.StepStarted, *, read_only: bool) -> Iterator[RecordedCall]:
        """The steps of the same name or function. Two steps that both have a `step_key` are unrelated."""
        safety = "read_only" if read_only else "unsafe"
        for keyed in ("",) if start.step_key else ("", "keyed"):
            yield from self._by_label.get((safety, keyed, "name", start.name), {}).values()
            for call in self._by_label.get((safety, keyed, "function", start.function), {}).values():
                if call.opened.name != start.name:
                    yield call


def _labels(call: RecordedCall) -> list[tuple[str, ...]]:
    if call.kind != "step":
        return [(call.kind,)]
    start = call.opened
    group = "read_only" if start.read_only else "unsafe", "keyed" if start.step_key else ""
    return [(*group, "name", start.name), (*group, "function", start.function)]
