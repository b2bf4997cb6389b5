"""A person's "no" as a value that is safe in both `if not answer` and `if answer == "no"`."""

import re
from collections.abc import Callable
from typing import Any

from langgraph.types import Send

_NO = ("no", "n", "nope")
_REFUSING = re.compile(
    r"\W*(no?|nope|nah|not|never|none|false|do\s+not|don['\u2019]?t|stop|abort|cancel(l?ed)?"
    r"|den(y|ied)|reject(ed)?|(declin|refus|disapprov)ed?)(?![\w/]|[-.]\w)",
    re.IGNORECASE,
)
_MARK = "$refusal"


class Refusal(str):
    """The text as it was typed, but false. Every spelling of "no" also equals "no"."""

    __slots__ = ()
    __hash__ = str.__hash__

    def __bool__(self) -> bool:
        return False

    def __eq__(self, other: object) -> bool:
        return str(self) == other or (other == "no" and self.lower().strip(" .!") in _NO)

    def __ne__(self, other: object) -> bool:
        return not self == other


def refuses(text: str) -> bool:
    return _REFUSING.match(text) is not None


def marked(value: Any) -> Any:
    """LangGraph's serializer would store a refusal as a plain text, which is true when it is read back."""
    return {_MARK: str(value)} if isinstance(value, Refusal) else _inside(value, marked)


def unmarked(value: Any) -> Any:
    if type(value) is dict and len(value) == 1 and isinstance(value.get(_MARK), str):
        return Refusal(value[_MARK])
    return _inside(value, unmarked)


def _inside(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) is dict:
        return {key: change(each) for key, each in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map(change, value))
    if type(value) is Send:
        return Send(value.node, change(value.arg), timeout=value.timeout)
    return value
