"""Checking the HTTP headers that an app adds to its requests."""

import re
from collections.abc import Mapping

_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")


def checked_headers(headers: object, what: str) -> dict[str, str]:
    """Names come back in lower case, so that one header replaces another however either is spelt.

    A value may be a secret, so no error quotes one. `what` names the headers in an error.
    """
    if not isinstance(headers, Mapping):
        raise ValueError(f"{what} must be a dict, not {type(headers).__name__}")
    for name, value in headers.items():
        if not (isinstance(name, str) and _NAME.fullmatch(name)):
            raise ValueError(f"a name in {what} is not one word of ASCII")
        if name.lower() in ("content-length", "transfer-encoding"):
            raise ValueError(f"{what} cannot set {name}")
        if not (isinstance(value, str) and value.isascii() and value.strip().isprintable()):
            raise ValueError(f"the value of {name} in {what} must be one line of ASCII")
    return {name.lower(): value.strip() for name, value in headers.items()}
