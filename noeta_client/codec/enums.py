"""Enum values as people and models read them."""

from typing import Any

from noeta_client import v1 as pb
from noeta_client.codec.form import enum_names


def enum_word(enum: Any, value: int) -> str:
    """As in the JSON form: WAIT_ON_INPUT of `pb.WaitOn` is "input"."""
    return enum_names(enum.DESCRIPTOR).get(value) or "unspecified"


def status_word(status: pb.TaskStatus.ValueType) -> str:
    return enum_word(pb.TaskStatus, status)
