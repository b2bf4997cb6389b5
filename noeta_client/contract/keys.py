"""Ids and keys that every process works out alike."""

import hashlib


def derive(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:32]


def idempotency_key(task_id: str, call_id: str) -> str:
    return derive(task_id, call_id)
