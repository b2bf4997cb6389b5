"""ActivityService: totals over time."""

import math

from noeta_client import v1 as pb
from noeta_client.contract.labels import check_label_key
from noeta_client.errors import InvalidRequest
from noeta_server.store import Caller, Store
from noeta_server.store.queries.activity import Query

_DEFAULT_SPAN_S = 3600
_DEFAULT_BUCKETS, _MOST_BUCKETS = 100, 1000
_DEFAULT_SERIES, _MOST_SERIES = 8, 20
# The start of the year 10,000. A later time is most likely in milliseconds.
_LATEST = 253_402_300_800


class ActivityService:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def GetActivity(self, request: pb.GetActivityRequest, caller: Caller) -> pb.GetActivityResponse:
        return await self._store.get_activity(caller, _query(request, self._store.now()))


def _query(request: pb.GetActivityRequest, now: float) -> Query:
    if not (0 <= request.since <= _LATEST and 0 <= request.until <= _LATEST):
        raise InvalidRequest("since and until must be in seconds since 1970, and before the year 10,000")
    until = request.until if request.HasField("until") else now
    since = request.since if request.HasField("since") else max(until - _DEFAULT_SPAN_S, 0)
    if since >= until:
        raise InvalidRequest("since must be before until, which is now unless it is given")
    if request.step_seconds % 60:
        raise InvalidRequest("step_seconds must be a multiple of 60")
    if request.max_series > _MOST_SERIES:
        raise InvalidRequest(f"max_series must be at most {_MOST_SERIES}")
    if request.by:
        check_label_key(request.by)
    first = int(since // 60)
    # What happens at this very moment belongs to a range that runs until now.
    minutes = (math.ceil(until / 60) if request.HasField("until") else int(now // 60) + 1) - first
    step = request.step_seconds // 60 or math.ceil(max(minutes, 1) / _DEFAULT_BUCKETS)
    if (buckets := math.ceil(minutes / step)) > _MOST_BUCKETS:
        raise InvalidRequest(
            f"That is {buckets:,} buckets and the limit is {_MOST_BUCKETS:,}; give a longer step_seconds"
        )
    return Query(first, step, buckets, request.by, request.max_series or _DEFAULT_SERIES)
