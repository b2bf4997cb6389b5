"""Checking values against JSON Schemas that users and outside servers supply."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from noeta_client.contract.text import checked_json, clip, from_json

_PROBLEM_CHARS = 1_000


@lru_cache(maxsize=256)
def validator(schema_json: str) -> Callable[[Any], str | None]:
    """A function from a value to what is wrong with it, if anything. Raises ValueError for a bad schema."""
    # Most processes never meet a schema, and these take a tenth of a second to import.
    import jsonschema
    import referencing.exceptions

    schema = from_json(schema_json)
    kind: Any = jsonschema.Draft202012Validator
    try:
        if isinstance(schema, dict) and isinstance(schema.get("$schema"), str):
            kind = jsonschema.validators.validator_for(schema, kind)
        kind.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(
            clip(f"not a JSON Schema: {error.json_path}: {error.message}", _PROBLEM_CHARS)
        ) from None
    # The default registry would fetch any URL that a $ref names.
    checker = kind(schema, registry=referencing.Registry())

    def problem(value: Any) -> str | None:
        try:
            error = jsonschema.exceptions.best_match(checker.iter_errors(value))
        except (referencing.exceptions.Unresolvable, RecursionError) as fault:
            return clip(f"the schema has a $ref that leads outside it or nowhere: {fault}", _PROBLEM_CHARS)
        return None if error is None else clip(f"{error.json_path}: {error.message}", _PROBLEM_CHARS)

    return problem


def problem_with(text: str, schema_json: str) -> str | None:
    """What keeps a text from being JSON that fits the schema, if anything."""
    try:
        value = from_json(checked_json(text))
    except ValueError as error:
        return f"it is not JSON ({error})"
    return validator(schema_json)(value)
