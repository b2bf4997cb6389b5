"""Limits on a schema's patterns, which bound the time that compiling it takes."""

from collections.abc import Iterator
from typing import Any

import jsonschema_rs

_MAX_PATTERNS = 500
_MAX_CHARS = 20_000
_MAX_COSTLY = 20
# The library gives up as soon as a compiled pattern passes this size, so finding the costly ones is quick.
_SMALL = jsonschema_rs.RegexOptions(size_limit=1 << 17)


def check_patterns(schema: Any) -> None:
    """Raise ValueError if the schema's patterns pass a limit."""
    patterns = list(_patterns_in(schema))
    if len(patterns) > _MAX_PATTERNS or sum(map(len, patterns)) > _MAX_CHARS:
        raise ValueError(f"over the limit of {_MAX_PATTERNS} patterns, of {_MAX_CHARS:,} characters in all")
    costly = 0
    for pattern in patterns:
        try:
            jsonschema_rs.Draft202012Validator({"pattern": pattern}, pattern_options=_SMALL)
        except jsonschema_rs.ValidationError:
            costly += 1
        if costly > _MAX_COSTLY:
            raise ValueError(
                f"over the limit of {_MAX_COSTLY} patterns with lookaround, backreferences or long repeats;"
                " use maxLength in place of a repeat, or share one pattern through $ref"
            )


def _patterns_in(schema: Any) -> Iterator[str]:
    nodes = [schema]
    for node in nodes:
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            nodes += node.values()
            if isinstance(pattern := node.get("pattern"), str):
                yield pattern
            if isinstance(keyed := node.get("patternProperties"), dict):
                yield from keyed
