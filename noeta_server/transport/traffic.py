"""What a server is told about each of its RPCs, so that it can limit them without knowing any by name."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from google.protobuf.descriptor import MethodDescriptor


class Kind(Enum):
    """The limit that a call counts against."""

    READ = auto()
    WRITE = auto()
    # A call that stays open and is mostly idle.
    STREAM = auto()
    UPLOAD = auto()
    # A call that is never refused, even by a server that is stopping.
    UNLIMITED = auto()


@dataclass(frozen=True)
class Traffic:
    kind: Kind
    # Runners' calls have limits of their own, so that clients cannot crowd out work that is under way.
    from_runners: bool = False
    # Whether the handler reads the trace context in the caller's metadata.
    traced: bool = False
    # For each write in a request, whether the call stays open after it to follow its task.
    follows: Callable[[Any], Sequence[bool]] = lambda request: (False,)
    # Only for a batch. It gives the index of each write that a response answers, and whether that is the
    # write's last answer.
    answers: Callable[[Any], Iterable[tuple[int, bool]]] | None = None


def plain_traffic(method: MethodDescriptor) -> Traffic:
    """The default, for a server that declares nothing about its RPCs."""
    return Traffic(Kind.UPLOAD if method.client_streaming else Kind.WRITE)
