"""The rules for labels, and how they are written in a URL or on a command line."""

import re
from collections.abc import Iterable, Mapping

from noeta_client.contract.limits import MOST_LABELS
from noeta_client.contract.names import check_name
from noeta_client.contract.text import clip
from noeta_client.errors import InvalidRequest, TooLarge

_KEY = re.compile(r"[A-Za-z0-9_./-]{1,63}")


def check_label_key(key: str) -> None:
    if not _KEY.fullmatch(key):
        raise InvalidRequest(
            f"{clip(key, 80)!r} cannot be a label's key; use 1 to 63 ASCII letters, digits and any of _ . - /"
        )


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MOST_LABELS:
        raise TooLarge(f"There are {len(labels):,} labels and the limit is {MOST_LABELS}")
    for key in labels:
        check_label_key(key)
        check_name(labels[key], f"The value of the label {key!r}", required=True)


def parse_labels(pairs: Iterable[str]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for pair in pairs:
        key, has_value, value = pair.partition("=")
        if not has_value:
            raise InvalidRequest(f"Write the label {clip(pair, 80)!r} as KEY=VALUE")
        if labels.setdefault(key, value) != value:
            raise InvalidRequest(f"The label {clip(key, 80)!r} is given two values; a task has only one")
    return labels
