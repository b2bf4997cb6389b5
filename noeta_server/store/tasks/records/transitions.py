"""Noting what happens to a task between its events, such as a claim or the loss of one.

The notes wait in the task's row, which is being written anyway, and enter the log with its next event.
"""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# A task can be claimed and handed back without end, and never get an event.
MOST_BYTES = 2048
_NAME_CHARS = 100


def note(batch: Batch, task: TaskRow, kind: pb.TransitionKind.ValueType, name: str = "") -> None:
    # A replay of a log goes through moves that the task never made.
    if not batch.scratch:
        _add(task, pb.Transition(kind=kind, at=batch.now, name=name and clip(name, _NAME_CHARS)))


def note_in_line(batch: Batch, task: TaskRow, name: str = "") -> None:
    """A runner that waits for a limit asks again and again, and only the first time is news."""
    if not (noted := pending(task)) or noted[-1].kind != pb.TRANSITION_KIND_IN_LINE:
        note(batch, task, pb.TRANSITION_KIND_IN_LINE, name)


def note_loss(batch: Batch, task: TaskRow) -> None:
    """Call this before a claim is taken from its holder. It does nothing if there is no claim."""
    if task.runner_id is not None:
        _add(task, loss(task, batch.settings.lease_s))


def loss(task: TaskRow, lease_s: float) -> pb.Transition:
    """The loss of the task's claim, dated at the last renewal of its lease."""
    return pb.Transition(kind=pb.TRANSITION_KIND_LOST, at=(task.lease_until or 0) - lease_s)


def pending(task: TaskRow) -> list[pb.Transition]:
    return pb.Recorded.FromString(task.transitions or b"").transitions[:]


def encode(transitions: Sequence[pb.Transition]) -> bytes:
    """Two such encodings, one after the other, are the encoding of both lists."""
    return pb.Recorded(transitions=transitions).SerializeToString()


def _add(task: TaskRow, transition: pb.Transition) -> None:
    task.transitions = (task.transitions or b"") + encode([transition])
    while len(task.transitions) > MOST_BYTES:
        # The first say how the stretch began, and the last how it stands.
        noted = pending(task)
        del noted[len(noted) // 2]
        task.transitions = encode(noted)
