"""Validates JSON text as a declared type."""

import json
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import msgspec

from noeta_client.contract.text import to_json
from noeta_client.typed import hints, records
from noeta_client.typed.schemas import Schema

if TYPE_CHECKING:
    from noeta_client.typed.adapter import Adapter


class Reader:
    """Raises TypeError for a type that JSON cannot give, or with a constraint that would be ignored.

    Types that msgspec reads in full are left to it: it is faster, it keeps every digit of a Decimal, and its
    schemas are those that open tasks have recorded. All others go to pydantic.

    `forbid_unknown` has pydantic refuse unknown fields of dataclasses and TypedDicts, as `complete` does.
    """

    def __init__(self, hint: Any, *, forbid_unknown: bool = False) -> None:
        self.hint = hint
        self._adapter: Adapter | None = None
        try:
            self.suits_msgspec = hints.suits_msgspec(hint)
            # Whether msgspec's own decoder leaves nothing for `complete` to do.
            self.is_plain = self.suits_msgspec and not any(map(hints.is_record, hints.parts(hint)))
            if self.suits_msgspec:
                self._decoder, self._kind = msgspec.json.Decoder(hint), msgspec.inspect.type_info(hint)
            else:
                from noeta_client.typed import adapter

                self._adapter = adapter.Adapter(hint, forbid_unknown=forbid_unknown)
        except NameError as error:
            raise TypeError(f"{error}; define or import it at the top level of the module") from None

    def decode(self, text: str, *, path: str = "$", by_name: bool = False) -> Any:
        """Raises ValueError with the reason. `by_name` says that the text has field names, not aliases."""
        if self._adapter is not None:
            return self._adapter.decode(text, path, by_name=by_name)
        value = self._decoder.decode(text)
        if not self.is_plain:
            records.store_defaults(value, set())
        return value

    def convert(self, plain: Any) -> Any:
        """As `decode` by name, for parsed JSON. Unlike text, that can hold NaN and the infinities."""
        if self._adapter is not None:
            return self._adapter.validate(json.dumps(plain), "$", by_name=True)
        value = msgspec.convert(plain, self.hint, str_keys=True)
        if not self.is_plain:
            records.store_defaults(value, set())
        return value

    def complete(self, value: Any, given: Any, path: str) -> None:
        """Finish a value that msgspec has read from the plain JSON `given`."""
        records.refuse_unknown_fields(given, self._kind, path)
        records.store_defaults(value, set())

    def schema(self) -> Schema:
        return msgspec.json.schema(self.hint) if self._adapter is None else self._adapter.schema()


def reader_of(hint: Any) -> Reader:
    try:
        hash(hint)
    except TypeError:
        return Reader(hint)
    return _cached_reader(hint)


@lru_cache(maxsize=1024)
def _cached_reader(hint: Any) -> Reader:
    return Reader(hint)


def is_text(hint: Any) -> bool:
    return hint is str or (get_origin(hint) is Annotated and get_args(hint)[0] is str)


def read_answer(answer: str, hint: Any) -> Any:
    """A task's answer as a type. An answer holds text as it is, None as nothing, and the rest as JSON."""
    if hint in (str, Any):
        return answer
    reader = reader_of(hint)
    if is_text(hint):
        return reader.decode(to_json(answer))
    try:
        value = reader.decode(answer or "null")
    except ValueError:
        # The type may be one whose values are text, such as a Literal or `str | None`.
        with suppress(ValueError):
            return reader.decode(to_json(answer))
        raise
    # Where the type allows plain text, quotation marks are part of that text.
    return answer if type(value) is str and str in get_args(hint) else value
