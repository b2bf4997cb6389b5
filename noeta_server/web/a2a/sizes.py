"""Limits on the values in a request or a data part, each of which is converted in Python."""

from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf.message import Message

from noeta_client.errors import TooLarge

MOST_VALUES = 100_000
MOST_PARTS = 1_000


def check_values(request: Message | dict[str, Any]) -> None:
    if not has_few_values(request):
        raise TooLarge(
            f"The request is over the limit of {MOST_VALUES} values in its lists and objects; "
            "send large JSON as a text part"
        )


def has_few_values(holder: object) -> bool:
    """Count the items of every list and object in a message, or in parsed JSON."""
    count, waiting = 0, [holder]
    while waiting:
        value = waiting.pop()
        if isinstance(value, str | bytes | int | float):
            continue
        if isinstance(value, Message):
            waiting += [each for _, each in value.ListFields()]
        elif isinstance(value, Collection):
            count += len(value)
            if count > MOST_VALUES:
                return False
            waiting += value.values() if isinstance(value, Mapping) else value
    return True
