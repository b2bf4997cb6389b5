"""Checking a store's logs and rows."""

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.transport.session import Cursor, Emit, Session, Stream


def verify(
    session: Session, task_id: str | None = None, *, repair: bool = False
) -> Stream[pb.VerifyResponse]:
    """Check one task or all; `repair` rebuilds wrong rows. Each item is the progress since the last."""
    request = from_builtins({"task_id": task_id, "repair": repair}, pb.VerifyRequest)
    cursor = Cursor(session, session.admin.Verify, request)
    while (progress := (yield from cursor.read(may_end=True))) is not None:
        request.resume_after = progress.resume_after
        yield Emit(progress)
