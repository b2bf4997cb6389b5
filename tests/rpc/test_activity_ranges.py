"""The range and the buckets of GetActivity."""

from datetime import UTC, datetime

import pytest

from noeta_client.errors import InvalidRequest

NOW = 6_000_000


@pytest.fixture
def store_settings():
    return {"clock": lambda: NOW}


async def test_a_range_is_rounded_out_to_whole_buckets_and_a_bad_one_is_refused(client):
    for request, buckets in (
        ({}, (NOW - 3600, 60, 61)),
        ({"since": datetime.fromtimestamp(90, UTC), "until": 301, "step_seconds": 120}, (60, 120, 3)),
        ({"since": 0, "until": 60_000}, (0, 600, 100)),
        ({"until": 120}, (0, 60, 2)),
    ):
        found = await client.activity(**request)
        assert (found.since, found.step_seconds, found.buckets) == buckets

    for request, why in (
        ({"since": NOW + 1}, "since must be before until"),
        ({"since": -1}, "seconds since 1970"),
        ({"until": 1.8e12}, "before the year 10,000"),
        ({"step_seconds": 90}, "a multiple of 60"),
        ({"since": 0, "step_seconds": 60}, "100,001 buckets"),
        ({"max_series": 21}, "at most 20"),
        ({"label": 'a"b'}, "cannot be a label's key"),
    ):
        with pytest.raises(InvalidRequest, match=why):
            await client.activity(**request)
