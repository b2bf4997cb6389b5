"""The `pattern` keyword, with ECMA-262's meaning and a bound on its time.

Most patterns run on the schema library's linear-time engine. The rest (lookaround, backreferences, long
repeats) need backtracking. The library's engine for those cannot be stopped and holds the interpreter's lock,
so they run on `regex`, which has a timeout.
"""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import jsonschema_rs
import regex

from noeta_client.contract.text import clip, to_json

_LINEAR = jsonschema_rs.RegexOptions(size_limit=1 << 20)
_BACKTRACKING_S = 1.0
_MAX_REPEATS = 100_000
_ESCAPE = r"\\(?:k<\w+>|u\{\w+\}|c[A-Za-z]|.)"
_TOKEN = re.compile(rf"{_ESCAPE}|\[(?:\\.|[^\]\\])*+\]?|[$.]", re.DOTALL)
_REPEAT = re.compile(r"([)}]?)\{(\d+)(?=[,}])")
# What ECMA-262 means by the tokens that `regex` reads differently.
_IN_CLASS = {
    r"\d": "0-9",
    r"\D": r"\x00-/:-\U0010ffff",
    r"\w": "_A-Za-z0-9",
    r"\W": r"`\x00-/:-@\[-\^{-\U0010ffff",
}
_OUTSIDE = {escape: f"[{members}]" for escape, members in _IN_CLASS.items()} | {
    r"\b": r"(?a:\b)",
    r"\B": r"(?a:\B)",
    "$": r"\Z",
    ".": r"[^\n\r\u2028\u2029]",
    "[^]": "(?s:.)",
    "[]": "(?!)",
}


@dataclass
class Limit:
    left_s: float = _BACKTRACKING_S
    # The pattern that was running when the time ran out.
    passed_by: str = ""


_limit: ContextVar[Limit] = ContextVar("pattern_limit")


@contextmanager
def time_limit() -> Iterator[Limit]:
    """Share one allowance of processor time among all the matches that one value needs."""
    token = _limit.set(limit := Limit())
    try:
        yield limit
    finally:
        _limit.reset(token)


class Pattern:
    """A keyword in the form that the schema library takes."""

    def __init__(self, parent_schema: dict[str, Any], value: Any, schema_path: list[str | int]) -> None:
        self._shown = clip(to_json(value), 200)
        try:
            linear = jsonschema_rs.Draft202012Validator({"pattern": value}, pattern_options=_LINEAR)
            self._matches = linear.is_valid
        except jsonschema_rs.ValidationError:
            self._backtracking = self._compile(value)
            self._matches = self._search

    def validate(self, instance: Any) -> None:
        if isinstance(instance, str) and not self._matches(instance):
            raise ValueError(f"{to_json(clip(instance, 200))} does not match {self._shown}")

    def _compile(self, pattern: str) -> "regex.Pattern[str]":
        # `regex` writes out every required repeat as it compiles, and repeats of groups may multiply.
        repeats = [(bool(group), int(count) or 1) for group, count in _REPEAT.findall(pattern)]
        single = sum(count for group, count in repeats if not group) or 1
        if single * math.prod(count for group, count in repeats if group) > _MAX_REPEATS:
            raise ValueError(f"the pattern {self._shown} has too many repeats")
        try:
            return regex.compile(_TOKEN.sub(_translated, pattern))
        except (regex.error, OverflowError, RecursionError) as error:
            raise ValueError(f"{self._shown} is not a regular expression ({error})") from None

    def _search(self, instance: Any) -> bool:
        limit, started = _limit.get(), time.thread_time()
        try:
            if limit.left_s <= 0:
                raise TimeoutError
            return bool(self._backtracking.search(instance, timeout=limit.left_s))
        except (TimeoutError, MemoryError):
            limit.left_s, limit.passed_by = 0, limit.passed_by or self._shown
            return False
        finally:
            limit.left_s -= time.thread_time() - started


def _translated(found: re.Match[str]) -> str:
    token = found[0]
    if token in _OUTSIDE:
        return _OUTSIDE[token]
    if token.startswith("["):
        return re.sub(_ESCAPE, lambda inner: _IN_CLASS.get(inner[0]) or _escape(inner[0]), token)
    return _escape(token)


def _escape(token: str) -> str:
    if len(token) == 2:
        return token
    if token[1] == "k":
        return f"(?P={token[3:-1]})"
    return f"\\U{int(token[3:-1], 16) if token[1] == 'u' else ord(token[2]) % 32:08x}"
