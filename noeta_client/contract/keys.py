"""Ids and keys that every process works out alike."""

import hashlib


def derive(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def idempotency_key(task_id: str, call_id: str) -> str:
    return derive(task_id, call_id)


def successor_id(task_id: str) -> str:
    """The id of the task that goes on from this one: the id of the first in their line, a dot and a count."""
    first, _, count = task_id.rpartition(".")
    return f"{first}.{int(count) + 1}" if first and count.isdecimal() else f"{task_id}.1"
