"""A limit on how many values a request holds.

The SDK checks each value in Python, on the event loop that the store shares. A megabyte of tiny ones would
hold that loop for longer than a runner's lease.
"""

from collections.abc import Collection, Mapping
from typing import Any

from google.protobuf.message import Message

from noeta_client.errors import TooLarge

MOST_VALUES = 10_000


def check_values(request: Message | dict[str, Any]) -> None:
    """Count the items of every list and object in a request, or in its JSON form."""
    count = 0
    waiting: list[object] = [request]
    while waiting:
        value = waiting.pop()
        if isinstance(value, Message):
            waiting += (each for _, each in value.ListFields())
        elif isinstance(value, Collection) and not isinstance(value, str | bytes):
            count += len(value)
            if count > MOST_VALUES:
                raise TooLarge(
                    f"The request is over the limit of {MOST_VALUES} values in its lists and objects; "
                    "send large JSON as a text part"
                )
            waiting += value.values() if isinstance(value, Mapping) else value
