"""Choosing which queued writes go into the next transaction."""

from collections import defaultdict
from itertools import chain, islice, zip_longest
from typing import Protocol, TypeVar


class _Queued(Protocol):
    @property
    def namespace(self) -> str: ...


_T = TypeVar("_T", bound=_Queued)


def take_fairly(queue: list[_T], most: int) -> list[_T]:
    """Remove and return up to `most` writes, in their order. If more are waiting, namespaces take turns."""
    if len(queue) <= most:
        taken = queue[:]
        queue.clear()
        return taken
    places = defaultdict[str, list[int]](list)
    for place, write in enumerate(queue):
        places[write.namespace].append(place)
    in_turn = (place for place in chain.from_iterable(zip_longest(*places.values())) if place is not None)
    chosen = set(islice(in_turn, most))
    taken = [queue[place] for place in sorted(chosen)]
    queue[:] = [write for place, write in enumerate(queue) if place not in chosen]
    return taken
