"""Operations that create tasks and post to them. Each request has a key, so resending it is safe."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.errors import InvalidRequest
from noeta_client.operations import reads, requests
from noeta_client.outcome import Outcome
from noeta_client.transport.session import FINISH, Cursor, Session, Steps

Config = Mapping[str, Any]
Context = Mapping[str, Any]
Secrets = Mapping[str, str]


def run(
    session: Session,
    agent: str,
    text: str,
    *,
    images: Sequence[pb.Image] = (),
    documents: Sequence[pb.Document] = (),
    config: Config | None = None,
    context: Context | None = None,
    secrets: Secrets | None = None,
    dedupe_key: str | None = None,
    history_from: str | None = None,
    history_through: int | None = None,
    queue: str | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
) -> Steps[Outcome]:
    """Create a one-shot task, and wait until it ends or needs a person."""
    request, blobs = requests.new_task(
        pb.CreateRequest,
        text,
        [*images, *documents],
        agent=agent,
        config=config,
        context=context,
        secrets=secrets,
        dedupe_key=dedupe_key,
        history_from=history_from,
        history_through=history_through,
        queue=queue,
        labels=labels,
        priority=priority,
    )
    request.follow = pb.FOLLOW_OUTCOME
    if not request.config.HasField("one_shot"):
        request.config.one_shot = True
    yield from upload_all(session, blobs)
    cursor = Cursor(session, session.store.Create, request)
    task_id = (yield from cursor.read()).accepted.task_id
    # The Create stream also carries the outcome. Watch is called only if that stream breaks.
    cursor.method = session.store.Watch
    cursor.request = pb.WatchRequest(task_id=task_id, follow=pb.FOLLOW_OUTCOME)
    return (yield from reads.until_outcome(cursor))


def create(
    session: Session,
    agent: str,
    text: str | None = None,
    *,
    images: Sequence[pb.Image] = (),
    documents: Sequence[pb.Document] = (),
    config: Config | None = None,
    context: Context | None = None,
    secrets: Secrets | None = None,
    dedupe_key: str | None = None,
    history_from: str | None = None,
    history_through: int | None = None,
    queue: str | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
) -> Steps[str]:
    """Create a task and return its id. With no text or attachments, it waits for a message."""
    request, blobs = requests.new_task(
        pb.CreateRequest,
        text,
        [*images, *documents],
        agent=agent,
        config=config,
        context=context,
        secrets=secrets,
        dedupe_key=dedupe_key,
        history_from=history_from,
        history_through=history_through,
        queue=queue,
        labels=labels,
        priority=priority,
    )
    yield from upload_all(session, blobs)
    return (yield from _accepted(session, session.store.Create, request)).task_id


def fork(
    session: Session,
    task_id: str,
    text: str | None = None,
    *,
    through: int | None = None,
    agent: str | None = None,
    images: Sequence[pb.Image] = (),
    documents: Sequence[pb.Document] = (),
    config: Config | None = None,
    context: Context | None = None,
    secrets: Secrets | None = None,
    dedupe_key: str | None = None,
    queue: str | None = None,
    labels: Mapping[str, str] | None = None,
) -> Steps[str]:
    """Continue a task's conversation in a new task. Its agent, queue and config are the defaults."""
    request, blobs = requests.new_task(
        pb.ForkRequest,
        text,
        [*images, *documents],
        task_id=task_id,
        through=through,
        agent=agent,
        config=config,
        context=context,
        secrets=secrets,
        unset_config=[key for key, value in (config or {}).items() if value is None],
        dedupe_key=dedupe_key,
        queue=queue,
        labels=labels,
    )
    yield from upload_all(session, blobs)
    response: pb.ForkResponse = yield from session.call(session.store.Fork, lambda: request)
    return response.accepted.task_id


def send(
    session: Session,
    task_id: str,
    text: str = "",
    *,
    images: Sequence[pb.Image] = (),
    documents: Sequence[pb.Document] = (),
    when: Literal["now", "next_turn"] = "next_turn",
    own_turn: bool = False,
    message_id: str | None = None,
    channel: str | None = None,
    context: Context | None = None,
    secrets: Secrets | None = None,
    dedupe_key: str | None = None,
) -> Steps[pb.Accepted]:
    """Send a message. It joins the running turn (`now`) or waits for that turn's end.

    With `own_turn`, it shares its turn with no other message that is waiting, as with `ask`. A
    `message_id` does the same, and names that turn for `follow`, `cancel` and `turns`.
    """
    if message_id and dedupe_key:
        raise InvalidRequest("Give message_id or dedupe_key, not both: the id is the message's key")
    request, blobs = requests.say(
        task_id,
        text,
        [*images, *documents],
        dedupe_key,
        when=when,
        own_turn=own_turn,
        message_id=message_id,
        channel=channel,
        context=context,
        secrets=secrets,
    )
    yield from upload_all(session, blobs)
    return (yield from _accepted(session, session.store.Post, request))


def answer(
    session: Session,
    task_id: str,
    request_id: str,
    decision: Literal["allow", "deny"] | None = None,
    *,
    always: bool = False,
    data: Any = None,
    arguments: Mapping[str, Any] | None = None,
) -> Steps[pb.Accepted]:
    """Settle an approval with a `decision`, or a question with `data`.

    With "allow", `arguments` are merged into those of the call.
    """
    body = {"kind": "answer", "request_id": request_id, "decision": decision, "always": always, "data": data}
    if arguments is not None:
        # A store that knows nothing of edits refuses this decision. It would take "allow" for the original.
        body |= {"arguments": arguments, "decision": "edit" if decision == "allow" else decision}
    return post(session, task_id, body)


def signal(
    session: Session, task_id: str, name: str, data: Any = None, *, dedupe_key: str | None = None
) -> Steps[pb.Accepted]:
    """Send a named signal with any JSON. The name `config` changes the task's settings."""
    return post(session, task_id, {"kind": "external", "name": name, "data": data}, dedupe_key=dedupe_key)


def cancel(
    session: Session,
    task_id: str,
    reason: str = "",
    *,
    turn_only: bool = False,
    message_id: str | None = None,
    force: bool = False,
    dedupe_key: str | None = None,
) -> Steps[pb.Accepted]:
    """End a task and its descendants, or stop only its running turn or the turn of one message.

    With `force`, no workflow cleans up.
    """
    body = {
        "kind": "cancel",
        "reason": reason,
        "turn_only": turn_only,
        "message_id": message_id,
        "force": force,
    }
    return post(session, task_id, body, dedupe_key=dedupe_key)


def resume(
    session: Session, task_id: str, *, reuse: bool = False, rerun: bool = False, dedupe_key: str | None = None
) -> Steps[pb.Accepted]:
    """Try a blocked task again. In a conflict, `reuse` takes the recorded result; `rerun` runs the call."""
    if reuse and rerun:
        raise InvalidRequest(
            "Give reuse or rerun, not both: one takes the recorded result, one runs the call"
        )
    choice = "reuse" if reuse else "rerun" if rerun else None
    return post(session, task_id, {"kind": "resume", "choice": choice}, dedupe_key=dedupe_key)


def retry(
    session: Session, task_id: str, *, secrets: Secrets | None = None, dedupe_key: str | None = None
) -> Steps[str]:
    """Go on from where a failed task, turn or run stopped, and return the id to wait on."""
    fields = {"task_id": task_id, "dedupe_key": dedupe_key or requests.random_key(), "secrets": secrets}
    request = from_builtins(fields, pb.RetryRequest)
    response: pb.RetryResponse = yield from session.call(session.store.Retry, lambda: request)
    return response.accepted.task_id


def resolve(
    session: Session,
    task_id: str,
    call_id: str | int,
    *,
    happened: bool | None = None,
    result: Any = None,
    note: str = "",
) -> Steps[pb.Accepted]:
    """Record that you have checked a tool call or a step whose outcome is unknown.

    A retry runs the step again if it has not `happened`. If it has, a retry gives the workflow `result`.
    """
    fields = {"task_id": task_id, "call_id": str(call_id), "happened": happened, "note": note}
    request = from_builtins(fields | {"result": result}, pb.ResolveRequest)
    requests.check_size(request)
    response: pb.ResolveResponse = yield from session.call(session.store.Resolve, lambda: request)
    return response.accepted


def dismiss(session: Session, task_id: str, *, note: str = "") -> Steps[pb.Accepted]:
    """Record that a failed task needs nothing done, which takes it out of the console's inbox."""
    request = from_builtins({"task_id": task_id, "dismiss_failure": True, "note": note}, pb.ResolveRequest)
    requests.check_size(request)
    response: pb.ResolveResponse = yield from session.call(session.store.Resolve, lambda: request)
    return response.accepted


def post(
    session: Session, task_id: str, body: pb.InboxBody | Mapping[str, Any], *, dedupe_key: str | None = None
) -> Steps[pb.Accepted]:
    """Post an inbox body, given as a message or in the JSON form."""
    return _accepted(session, session.store.Post, requests.post(task_id, body, dedupe_key))


def set_budget(
    session: Session, task_id: str, *, tokens: int | None = None, usd: float | None = None
) -> Steps[pb.Accepted]:
    """Set the caps of a task's budget, which count what is already spent, and wake the tasks under it."""
    request = requests.set_budget(task_id, tokens, usd)
    response: pb.SetBudgetResponse = yield from session.call(session.store.SetBudget, lambda: request)
    return response.accepted


def put_blob(session: Session, data: bytes, *, task_id: str | None = None) -> Steps[str]:
    """Store up to 64 MiB and return its id, the SHA-256 of the bytes."""
    requests.check_blob(data)
    task_id = from_builtins({"task_id": task_id}, pb.PutBlobRequest).task_id
    response: pb.PutBlobResponse = yield from session.call(
        session.blobs.PutBlob, lambda: requests.upload(data, task_id)
    )
    return response.blob_id


def upload_all(session: Session, blobs: list[bytes]) -> Steps[None]:
    for data in blobs:
        yield from put_blob(session, data)


def _accepted(
    session: Session, method: Any, request: pb.CreateRequest | pb.PostRequest
) -> Steps[pb.Accepted]:
    accepted: pb.Accepted = (yield from Cursor(session, method, request).read()).accepted
    yield FINISH
    return accepted
