"""Sending a message and waiting for the reply to that message alone."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.operations import reads, requests
from noeta_client.operations.writes import Context, Secrets, upload_all
from noeta_client.outcome import Outcome
from noeta_client.transport.session import FINISH, Cursor, Emit, Session, Steps, Stream


def ask(
    session: Session,
    task_id: str,
    text: str = "",
    *,
    images: Sequence[pb.Image] = (),
    documents: Sequence[pb.Document] = (),
    channel: str | None = None,
    context: Context | None = None,
    secrets: Secrets | None = None,
    dedupe_key: str | None = None,
) -> Steps[Outcome]:
    """Send a message, and return the outcome of its own turn, or what that turn is waiting for."""
    request, blobs = requests.say(
        task_id, text, [*images, *documents], dedupe_key, channel=channel, context=context, secrets=secrets
    )
    request.follow = pb.FOLLOW_REPLY
    yield from upload_all(session, blobs)
    return (yield from reads.until_outcome(Cursor(session, session.store.Post, request)))


def ask_stream(
    session: Session,
    task_id: str,
    text: str = "",
    *,
    images: Sequence[pb.Image] = (),
    documents: Sequence[pb.Document] = (),
    channel: str | None = None,
    context: Context | None = None,
    secrets: Secrets | None = None,
    dedupe_key: str | None = None,
) -> Stream[pb.LiveText | Outcome]:
    """As `ask`, but it first yields that turn's replies as they are written. The last item is the Outcome."""
    request, blobs = requests.say(
        task_id, text, [*images, *documents], dedupe_key, channel=channel, context=context, secrets=secrets
    )
    request.follow, request.live_text = pb.FOLLOW_REPLY, True
    yield from upload_all(session, blobs)
    cursor, seen = Cursor(session, session.store.Post, request), reads.SeenText()
    while not (response := (yield from cursor.read())).HasField("outcome"):
        if seen.trim(response.live_text):
            yield Emit(response.live_text)
    yield FINISH
    yield Emit(Outcome.from_message(response.outcome))
