"""Keeping what tools write to a run's context object, since a replay does not run them again."""

import dataclasses
from collections.abc import Awaitable, Callable, MutableMapping
from contextlib import suppress
from datetime import date
from decimal import Decimal
from enum import Enum
from typing import Any, get_type_hints
from uuid import UUID

from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_json as encode

from noeta_client.contract.text import from_json, to_json
from noeta_server.sdk.framework import Call, CallResult, Turn

_MARK = "noeta.writes"
# Anything else is taken for a resource, such as a client, which `make_deps` supplies again.
_DATA = (str, int, float, list, tuple, set, dict, type(None), BaseModel, Enum, date, Decimal, UUID)


class KeepingWrites:
    """A `Turn` that records, with each result, the fields of `target` that have changed."""

    def __init__(self, turn: Turn, target: object) -> None:
        self._turn, self._target = turn, target
        self._known = _fields(target)
        # Records are numbered, since a replay may ask for the results of parallel calls in another order.
        self._number = 0
        self._set_by: dict[str, int] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._turn, name)

    async def tool(
        self, call: Call, work: Callable[[str], Awaitable[CallResult]], **options: Any
    ) -> CallResult:
        async def noting(arguments: str) -> CallResult:
            result = await work(arguments)
            return result if result.data is None else result._replace(data=self._with_writes(result.data))

        result = await self._turn.tool(call, noting, **options)
        return result if result.data is None else result._replace(data=self._restore(result.data))

    async def step(self, name: str, work: Callable[[], Awaitable[str]], *args: Any, **options: Any) -> str:
        async def noting() -> str:
            return self._with_writes(await work())

        return self._restore(await self._turn.step(name, noting, *args, **options))

    def _with_writes(self, data: str) -> str:
        now = _fields(self._target)
        changed = {name: value for name, value in now.items() if value != self._known.get(name)}
        # Data that merely looks like a record is wrapped too, so that it is never read as one.
        if not changed and _MARK not in data:
            return data
        self._known, self._number = now, self._number + 1
        self._set_by |= dict.fromkeys(changed, self._number)
        return to_json({_MARK: self._number, "fields": changed, "data": data})

    def _restore(self, data: str) -> str:
        if not data.startswith(f'{{"{_MARK}"'):
            return data
        record = from_json(data)
        self._number = max(self._number, number := record[_MARK])
        for name, value in record["fields"].items():
            if number > self._set_by.get(name, 0):
                self._set_by[name], self._known[name] = number, value
                _assign(self._target, name, value)
        return str(record["data"])


def _fields(target: object) -> dict[str, str]:
    """The JSON of each field that holds data."""
    if isinstance(target, MutableMapping):
        values = dict(target)
    elif dataclasses.is_dataclass(target):
        values = {each.name: getattr(target, each.name, None) for each in dataclasses.fields(target)}
    else:
        values = getattr(target, "__dict__", {})
    fields = {}
    for name, value in values.items():
        if isinstance(name, str) and (isinstance(value, _DATA) or dataclasses.is_dataclass(value)):
            with suppress(ValueError):
                fields[name] = encode(value).decode()
    return fields


def _assign(target: object, name: str, value: str) -> None:
    if isinstance(target, MutableMapping):
        target[name] = from_json(value)
        return
    try:
        restored = TypeAdapter(get_type_hints(type(target))[name]).validate_json(value)
    except Exception:
        # The field has no annotation that can be used, or the tool wrote a value that does not fit it.
        restored = from_json(value)
    # The object may be frozen, with the change made inside one of its lists.
    object.__setattr__(target, name, restored)
