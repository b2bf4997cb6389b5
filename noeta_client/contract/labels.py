"""Labels as they are written in a URL or on a command line."""

from collections.abc import Iterable

from noeta_client.contract.text import clip
from noeta_client.errors import InvalidRequest


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, has_value, value = pair.partition("=")
        if not has_value:
            raise InvalidRequest(f"Write the label {clip(pair, 80)!r} as KEY=VALUE")
        if labels.setdefault(key, value) != value:
            raise InvalidRequest(f"The label {clip(key, 80)!r} is given two values; a task has only one")
    return labels
