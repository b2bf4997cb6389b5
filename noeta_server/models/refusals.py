"""Whether a provider's error may be about the conversation, and which part of the request it names."""

import re
from collections.abc import Iterator
from typing import Any

# Some servers refuse content with a status that usually means something else.
_CONTENT = re.compile(r"image input|support images?\b|load image|moderation|flagged", re.IGNORECASE)
# The fields of a request that no change to the conversation can mend.
_SETTING = re.compile(
    r"(tools|tool_choice|functions|model|max_\w*tokens|temperature|top_[pk]|response_format|text\.format"
    r"|output_config|reasoning_effort|stream_options|system|instructions)($|[.\[:])"
)
_POSITION = re.compile(r"\b(?:messages|input)(?:\.\d+|\[\d+\])(?:\.\w+|\[\d+\])*")


def may_be_about_content(body: Any, status: int | None, message: str) -> bool:
    """This errs towards yes, which costs only a few more requests that are refused too."""
    if status not in (None, 400, 415, 422):
        return status in (403, 404, 500) and bool(_CONTENT.search(message))
    error = body.get("error") or body if isinstance(body, dict) else None
    param = error.get("param") if isinstance(error, dict) else None
    return not _SETTING.match(param if isinstance(param, str) else message)


def named_strings(error: str, body: Any) -> list[str]:
    """The strings at the place that the error names, such as `messages.7.content.2` or `input[3].output`."""
    if not (position := _POSITION.search(error)):
        return []
    node = body
    for depth, step in enumerate(re.findall(r"\w+", position[0])):
        if isinstance(node, list) and step.isdecimal() and len(step) < 10 and int(step) < len(node):
            node = node[int(step)]
        elif isinstance(node, dict) and step in node:
            node = node[step]
        elif depth < 2:
            return []
        # Any other step is passed over, because validators put the names of types into their paths.
    return list(_strings(node))


def _strings(node: object) -> Iterator[str]:
    if isinstance(node, str):
        yield node
    elif isinstance(node, dict | list):
        for inner in node.values() if isinstance(node, dict) else node:
            yield from _strings(inner)
