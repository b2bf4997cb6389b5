"""Ids and keys that every process works out alike."""

import hashlib
import re

# The count fits in 64 bits.
_COUNTED = re.compile(r"(.+)\.([1-9][0-9]{0,17})", re.DOTALL)


def derive(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def idempotency_key(task_id: str, call_id: str) -> str:
    return derive(task_id, call_id)


def successor_id(task_id: str) -> str:
    """The id of the task that goes on from this one: the id of the first in their line, a dot and a count."""
    first, count = split_id(task_id)
    return f"{first}.{count + 1}"


def split_id(task_id: str) -> tuple[str, int]:
    """An id without its count, and the count, which is 0 if it has none."""
    match = _COUNTED.fullmatch(task_id)
    return (match[1], int(match[2])) if match else (task_id, 0)
