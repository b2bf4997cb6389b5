"""Exports of large trees, made up without running them."""

from collections.abc import Iterable, Iterator
from typing import Any

from noeta_client import v1 as pb
from noeta_server.kernel.task.waits import budget_detail

Line = pb.ArchiveLine | pb.Recorded

AT = 1000.0
ENDED = pb.Event(task_ended=pb.TaskEnded(status=pb.TASK_STATUS_DONE))
STALLED = pb.Event(waiting=pb.Waiting(on=pb.WAIT_ON_EXTERNAL, detail_json=budget_detail("Spent")))


def log(head: str | pb.ArchivedTask, events: Iterable[pb.Event], **created: Any) -> Iterator[Line]:
    """A task of the agent "desk". Each event has a time of its own, and so a row of its own."""
    yield pb.ArchiveLine(task=pb.ArchivedTask(id=head) if isinstance(head, str) else head)
    yield pb.Recorded(seq=1, at=AT, event=pb.Event(task_created=pb.TaskCreated(agent="desk", **created)))
    for seq, event in enumerate(events, 2):
        yield pb.Recorded(seq=seq, at=AT + seq / 1000, event=event)


def children(root_id: str, count: int, *events: pb.Event) -> Iterator[Line]:
    for number in range(count):
        yield from log(f"{root_id}-{number}", events, parent_id=root_id, root_id=root_id)


def archive(*logs: Iterable[Line]) -> Iterator[Line]:
    yield pb.ArchiveLine(start=pb.ArchiveStart(version=1))
    count = 1
    for lines in logs:
        for line in lines:
            yield line
            count += 1
    yield pb.ArchiveLine(end=pb.ArchiveEnd(lines=count))
