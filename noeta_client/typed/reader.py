"""Validates JSON text as a declared type."""

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Annotated, Any, get_args, get_origin

import msgspec

from noeta_client.contract.text import to_json
from noeta_client.typed import hints
from noeta_client.typed.schemas import Schema

if TYPE_CHECKING:
    from noeta_client.typed.adapter import Adapter


class Reader:
    """Raises TypeError for a type that JSON cannot give, or with a constraint that would be ignored.

    Types that msgspec reads in full are left to it: it is faster, and its schemas are those that open tasks
    have recorded. Dataclasses and TypedDicts go to pydantic even so, because msgspec cannot refuse their
    unknown fields and leaves their defaults out of `vars()`.

    Args:
        forbid_unknown: Refuse unknown fields of dataclasses and TypedDicts.
        recorded: The text is one that a log holds, with every field written out. Msgspec then reads
            dataclasses too, because it also restores the fields that `__init__` does not take.
    """

    def __init__(self, hint: Any, *, forbid_unknown: bool = False, recorded: bool = False) -> None:
        self.hint = hint
        self.adapter: Adapter | None = None
        try:
            self.suits_msgspec = hints.suits_msgspec(hint)
            if self.suits_msgspec and (recorded or not any(map(hints.is_record, hints.parts(hint)))):
                self._decoder = msgspec.json.Decoder(hint)
            else:
                from noeta_client.typed import adapter

                self.adapter = adapter.Adapter(hint, forbid_unknown=forbid_unknown)
        except NameError as error:
            raise TypeError(f"{error}; define or import it at the top level of the module") from None

    def decode(self, text: str, *, path: str = "$", by_name: bool = False) -> Any:
        """Raises ValueError with the reason. `by_name` says that the text has field names, not aliases."""
        if self.adapter is None:
            return self._decoder.decode(text)
        return self.adapter.decode(text, path, by_name=by_name)

    def schema(self) -> Schema:
        if self.adapter is None or self.suits_msgspec:
            return msgspec.json.schema(self.hint)
        return self.adapter.schema()


def reader_of(hint: Any, *, recorded: bool = False) -> Reader:
    try:
        hash(hint)
    except TypeError:
        return Reader(hint, recorded=recorded)
    return _cached_reader(hint, recorded)


@lru_cache(maxsize=1024)
def _cached_reader(hint: Any, recorded: bool) -> Reader:
    return Reader(hint, recorded=recorded)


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
