"""When a cron expression next matches, in a time zone."""

from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from noeta_client.errors import InvalidRequest

_FIELDS = 5
_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * SUN",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@cache
def _zone_names() -> dict[str, str]:
    # "localtime" is a different zone on each machine.
    return {name.lower(): name for name in available_timezones() - {"localtime"}}


def zone_named(name: str) -> ZoneInfo:
    if (known := _zone_names().get(name.strip().lower() or "utc")) is None:
        raise InvalidRequest(f"{name!r} is not a time zone; give an IANA name such as Europe/Berlin")
    return ZoneInfo(known)


def _spelled_out(expression: str) -> str:
    nickname = expression.strip().lower()
    if not nickname.startswith("@"):
        return expression
    if nickname not in _NICKNAMES:
        fault = (
            "a schedule fires at times, not when a server starts"
            if nickname == "@reboot"
            else "unknown nickname"
        )
        raise InvalidRequest(
            f"{expression!r} is not a usable cron expression ({fault}); "
            f"give five fields, or one of {', '.join(_NICKNAMES)}"
        )
    return _NICKNAMES[nickname]


def next_firing(expression: str, time_zone: str, after: float) -> float:
    expression = _spelled_out(expression)
    start = datetime.fromtimestamp(after, zone_named(time_zone))
    fault = "no date ever matches it"
    try:
        # The library also accepts a field for seconds, but then mishandles daylight saving changes.
        if len(expression.split()) != _FIELDS:
            raise CronSimError("wrong number of fields")
        for match in CronSim(expression, start):
            # During the hour that repeats when clocks go back, the library offers times that have already
            # passed.
            if match.timestamp() > after:
                return match.timestamp()
    except (CronSimError, ValueError) as error:
        fault = str(error).lower()
    raise InvalidRequest(
        f"{expression!r} is not a usable cron expression ({fault}); "
        "give minute, hour, day, month and weekday, such as '0 9 * * MON-FRI'"
    )
