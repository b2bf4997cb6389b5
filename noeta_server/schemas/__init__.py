"""Checking values against JSON Schemas that users and outside servers supply."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from noeta_client.contract.text import checked_json, clip, from_json

_PROBLEM_CHARS = 1_000


@lru_cache(maxsize=256)
def validator(schema_json: str) -> Callable[[Any], str | None]:
    """A function from a value to what is wrong with it, if anything. Raises ValueError for a bad schema."""
    # Most processes never meet a schema, so they do not pay for importing the libraries.
    from noeta_server.schemas.checker import Checker

    try:
        checker = Checker(from_json(schema_json))
    except (ValueError, RecursionError) as error:
        raise ValueError(clip(f"not a JSON Schema: {error}", _PROBLEM_CHARS)) from None
    return lambda value: (problem := checker.problem(value)) and clip(problem, _PROBLEM_CHARS)


@lru_cache(maxsize=256)
def check_new_schema(schema_json: str) -> None:
    """Raise ValueError for a schema that is bad, or so slow to compile that it would hold up the store."""
    from noeta_server.schemas.limits import check_patterns

    check_patterns(from_json(schema_json))
    validator(schema_json)


def problem_with(text: str, schema_json: str) -> str | None:
    """What keeps a text from being JSON that fits the schema, if anything."""
    try:
        value = from_json(checked_json(text))
    except ValueError as error:
        return f"it is not JSON ({error})"
    try:
        return validator(schema_json)(value)
    except ValueError as error:
        # An earlier release may have stored a schema that is now refused, such as one with a broken $ref.
        return f"its schema is {error}"
