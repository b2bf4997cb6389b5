"""Reading totals over time."""

from datetime import datetime

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.operations.filters import seconds_of
from noeta_client.transport.session import Session, Steps


def activity(
    session: Session,
    label: str | None = None,
    *,
    since: datetime | float | None = None,
    until: datetime | float | None = None,
    step_seconds: int | None = None,
    max_series: int | None = None,
) -> Steps[pb.GetActivityResponse]:
    """Throughput, failures, queue wait, tokens and cost over time, for each value of a label or each agent.

    The range is the last hour unless it is given.
    """
    times = {"since": seconds_of(since), "until": seconds_of(until), "step_seconds": step_seconds}
    request = from_builtins({"by": label, "max_series": max_series, **times}, pb.GetActivityRequest)
    response: pb.GetActivityResponse = yield from session.call(session.activity.GetActivity, lambda: request)
    return response
