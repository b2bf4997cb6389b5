"""Operations that read. A broken stream resumes after the last thing that it delivered."""

from collections.abc import Mapping, Sequence
from typing import Any, Unpack

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.contract.limits import LARGEST_PAGE
from noeta_client.errors import InvalidRequest
from noeta_client.operations.filters import Filter, filter_fields
from noeta_client.outcome import Outcome
from noeta_client.transport.session import FINISH, Cursor, Emit, Session, Steps, Stream


def wait(session: Session, task_id: str, *, message_id: str | None = None) -> Steps[Outcome]:
    """Wait until a task, or the turn of one of its messages, ends or needs a person."""
    return until_outcome(_watching(session, task_id, 0, False, "outcome", message_id))


def until_outcome(cursor: Cursor) -> Steps[Outcome]:
    while not (response := (yield from cursor.read())).HasField("outcome"):
        pass
    yield FINISH
    return Outcome.from_message(response.outcome)


def watch(
    session: Session, task_id: str, after: int = 0, *, live_text: bool = False
) -> Stream[pb.Recorded | pb.LiveText]:
    """Each event after the seq `after` until the task ends; with `live_text`, replies as they are written."""
    cursor, seen = _watching(session, task_id, after, live_text, None), SeenText()
    while (response := (yield from cursor.read(may_end=True))) is not None:
        yield from _updates(response, cursor.request, seen)


def follow(
    session: Session, task_id: str, after: int = 0, *, live_text: bool = False, message_id: str | None = None
) -> Stream[pb.Recorded | pb.LiveText | Outcome]:
    """As `watch`, but only until the task ends or needs a person. The last item is the Outcome.

    If the run goes on in a successor, so does this, from that task's first event. With a
    `message_id`, all that it yields belongs to the turn of that message.
    """
    while True:
        cursor, seen = _watching(session, task_id, after, live_text, "events", message_id), SeenText()
        while not (response := (yield from cursor.read())).HasField("outcome"):
            yield from _updates(response, cursor.request, seen)
        yield FINISH
        task_id, after = response.outcome.continued_as, 0
        if message_id or not task_id:
            break
    yield Emit(Outcome.from_message(response.outcome))


def _watching(
    session: Session,
    task_id: str,
    after: int,
    live_text: bool,
    follow: str | None,
    message_id: str | None = None,
) -> Cursor:
    fields = {"task_id": task_id, "after_seq": after, "live_text": live_text, "follow": follow}
    request = from_builtins(fields | {"message_id": message_id}, pb.WatchRequest)
    return Cursor(session, session.store.Watch, request)


class SeenText:
    """How much of each try has been yielded. A stream that is reopened starts its text again."""

    def __init__(self) -> None:
        self._ends: dict[tuple[str, int, bool], int] = {}

    def trim(self, piece: pb.LiveText) -> bool:
        """Cut from the piece what has been yielded before, and return whether any is left."""
        if not piece.text:
            return False
        key = piece.task_id, piece.seq, piece.thinking
        if (repeated := self._ends.get(key, 0) - piece.offset) > 0:
            piece.text, piece.offset = piece.text[repeated:], piece.offset + repeated
        if piece.text:
            self._ends[key] = piece.offset + len(piece.text)
        return bool(piece.text)

    def forget(self) -> None:
        self._ends.clear()


def _updates(
    response: pb.WatchResponse, request: pb.WatchRequest, seen: SeenText
) -> Stream[pb.Recorded | pb.LiveText]:
    if seen.trim(response.live_text):
        yield Emit(response.live_text)
    for recorded in response.page.events:
        request.after_seq = recorded.seq
        if recorded.event.HasField("model_replied"):
            seen.forget()
        yield Emit(recorded)


def events(
    session: Session, task_id: str, after: int = 0, *, through: int | None = None
) -> Steps[list[pb.Recorded]]:
    """A task's log as it stands, from after the seq `after` through the seq `through`."""
    request = from_builtins(
        {"task_id": task_id, "after_seq": after, "through_seq": through}, pb.EventsRequest
    )
    return read_log(session, request)


def read_log(session: Session, request: pb.EventsRequest) -> Steps[list[pb.Recorded]]:
    cursor = Cursor(session, session.store.Events, request)
    found: list[pb.Recorded] = []
    while (response := (yield from cursor.read(may_end=True))) is not None:
        found.extend(response.page.events)
        request.after_seq = found[-1].seq if found else request.after_seq
    return found


def get(
    session: Session,
    task_id: str | None = None,
    *,
    newest: bool = False,
    dedupe_key: str | None = None,
    with_unread: bool = False,
) -> Steps[pb.Task]:
    """A summary of one task or, with `newest` or by its `dedupe_key`, of its last successor if it has any.

    `with_unread` adds the inbox items that are not in its log yet.
    """
    fields = {"task_id": task_id, "newest": newest, "dedupe_key": dedupe_key, "with_unread": with_unread}
    request = from_builtins(fields, pb.GetTaskRequest)
    response: pb.GetTaskResponse = yield from session.call(session.store.GetTask, lambda: request)
    return response.task


def explain(session: Session, task_id: str) -> Steps[list[pb.Finding]]:
    """What a task is doing or waiting for, and what would move it."""
    request = from_builtins({"task_id": task_id}, pb.ExplainRequest)
    return list((yield from session.call(session.store.Explain, lambda: request)).findings)


def timeline(
    session: Session, task_id: str, *, spans: int = 0, through_span: int = 0
) -> Steps[pb.GetTimelineResponse]:
    """Where a task's time went, by kind. `spans` asks for that many of its newest calls and waits too."""
    fields = {"task_id": task_id, "spans": spans, "through_span": through_span}
    request = from_builtins(fields, pb.GetTimelineRequest)
    response: pb.GetTimelineResponse = yield from session.call(session.store.GetTimeline, lambda: request)
    return response


def usage(session: Session, task_id: str) -> Steps[pb.GetUsageResponse]:
    """The tokens and the cost of a task and its descendants, by model."""
    request = from_builtins({"task_id": task_id}, pb.GetUsageRequest)
    response: pb.GetUsageResponse = yield from session.call(session.store.GetUsage, lambda: request)
    return response


def usage_by(
    session: Session, label: str | None = None, **where: Unpack[Filter]
) -> Steps[list[pb.UsageGroup]]:
    """The tokens and the cost of the tasks that pass the filter, for each value of a label or in all."""
    request = from_builtins({"filter": filter_fields(where), "by": label}, pb.SumUsageRequest)
    groups: list[pb.UsageGroup] = []
    while True:
        response: pb.SumUsageResponse = yield from session.call(session.store.SumUsage, lambda: request)
        groups += response.groups
        request.page_token = response.next_page_token
        if not request.page_token:
            return groups


def tasks(
    session: Session,
    *,
    parent_id: str | None = None,
    root_id: str | None = None,
    roots_only: bool = False,
    newest_only: bool = False,
    undismissed: bool = False,
    limit: int | None = 100,
    **where: Unpack[Filter],
) -> Steps[list[pb.Task]]:
    """The newest tasks that pass every filter. `limit=None` lists them all."""
    fields = {
        **filter_fields(where),
        "parent_id": parent_id,
        "root_id": root_id,
        "roots_only": roots_only,
        "newest_only": newest_only,
        "undismissed": undismissed,
    }
    return listed(
        session, session.store.ListTasks, from_builtins(fields, pb.ListTasksRequest), "tasks", limit
    )


def turns(
    session: Session,
    task_id: str | None = None,
    *,
    message_id: str | None = None,
    labels: Mapping[str, str] | None = None,
    statuses: Sequence[str] | None = None,
    limit: int | None = 100,
) -> Steps[list[pb.Turn]]:
    """The turns of named messages, most recently changed first: of one task, or of every task."""
    fields = {"task_id": task_id, "message_id": message_id, "labels": labels, "statuses": statuses}
    return listed(
        session, session.store.ListTurns, from_builtins(fields, pb.ListTurnsRequest), "turns", limit
    )


def pending(
    session: Session, task_id: str | None = None, *, own_only: bool = False, limit: int | None = None
) -> Steps[list[pb.PendingRequest]]:
    """Open approvals and questions, oldest first: of a task and its descendants, or of every task."""
    request = from_builtins({"task_id": task_id, "own_only": own_only}, pb.ListPendingRequest)
    return listed(session, session.store.ListPending, request, "requests", limit)


def listed(session: Session, method: Any, request: Any, field: str, limit: int | None) -> Steps[list[Any]]:
    if limit is not None and (not isinstance(limit, int) or limit < 0):
        raise InvalidRequest("limit must be a whole number of at least 0, or None for no limit")
    found: list[Any] = []
    while limit is None or len(found) < limit:
        request.page_size = LARGEST_PAGE if limit is None else min(LARGEST_PAGE, limit - len(found))
        response = yield from session.call(method, lambda: request)
        found.extend(getattr(response, field))
        request.page_token = response.next_page_token
        if not request.page_token:
            break
    return found


def agents(session: Session) -> Steps[list[pb.AgentInfo]]:
    """Every agent that a runner has registered, by name."""
    return list((yield from session.call(session.store.ListAgents, pb.ListAgentsRequest)).agents)


def versions(session: Session, *, all: bool = False) -> Steps[list[pb.VersionInfo]]:
    """Each agent's versions, oldest first, with their live runners and their open and blocked tasks.

    `all` adds the old versions that have neither.
    """
    return listed(session, session.store.ListVersions, pb.ListVersionsRequest(all=all), "versions", None)


def runners(session: Session) -> Steps[list[pb.RunnerInfo]]:
    """The runners that have registered, most recently seen first."""
    return list((yield from session.call(session.admin.ListRunners, pb.ListRunnersRequest)).runners)


def get_blob(session: Session, blob_id: str, *, offset: int = 0, length: int | None = None) -> Steps[bytes]:
    """A blob's bytes, or a range of them."""
    request = from_builtins({"blob_id": blob_id, "offset": offset, "length": length}, pb.GetBlobRequest)
    cursor = Cursor(session, session.blobs.GetBlob, request)
    chunks = []
    while (response := (yield from cursor.read(may_end=True))) is not None:
        chunks.append(chunk := response.chunk)
        request.offset += len(chunk)
        if length is not None:
            request.length -= len(chunk)
    return b"".join(chunks)
