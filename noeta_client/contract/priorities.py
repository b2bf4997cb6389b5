"""The rule for a task's priority."""

from noeta_client.contract.limits import MOST_PRIORITY
from noeta_client.errors import InvalidRequest


def check_priority(priority: object) -> None:
    if not isinstance(priority, int) or isinstance(priority, bool) or abs(priority) > MOST_PRIORITY:
        raise InvalidRequest(
            f"priority must be a whole number from -{MOST_PRIORITY} to {MOST_PRIORITY}, not {priority!r}"
        )
