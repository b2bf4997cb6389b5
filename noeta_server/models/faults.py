"""What a provider's error means for the runner."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from noeta_client.contract.text import clean, clip
from noeta_server.sdk.model import Fault, ModelError

_MESSAGE_CHARS = 1000
# Neither has a code that every server uses, so the wording is all there is to go by.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) is too long|request_too_large", re.IGNORECASE
)
_THINKING = re.compile(
    r"`(redacted_)?thinking`|thinking blocks?\b|encrypted[ _]content|'reasoning' (item|was)", re.IGNORECASE
)
_NO_CREDIT = re.compile(r"insufficient_quota|spend_limit_reached|billing_error")
_REFUSED_IN_STREAM = re.compile(r"invalid|authentication|permission|not_found|policy|image|mismatch")


def provider_error(
    body: object, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ModelError:
    """`status` is None for an error that arrived inside a stream."""
    message, codes = _read(body)
    headers = headers or {}
    fault = _fault(status, codes, message, headers.get("x-should-retry"))
    label = " ".join(filter(None, (f"HTTP {status}" if status else "error in the stream", codes)))
    return ModelError(f"{label}: {message}" if message else label, fault, retry_after=_retry_after(headers))


def ended_early() -> ModelError:
    return ModelError("the stream ended before the reply was complete", "transient")


def unusable_stop(reason: str, *, passing: bool) -> ModelError:
    return ModelError(
        f"the reply was discarded: it stopped with {reason!r}", "transient" if passing else "fatal"
    )


def for_the_log(error: ModelError, model: str, key: str) -> ModelError:
    """One short line that names the model. Some servers quote the key that they refuse."""
    # A placeholder such as "x", which local servers are given, is no secret and occurs in plain words.
    text = str(error).replace(key, "[key]") if len(key) >= 8 else str(error)
    line = clip(clean(" ".join(text.split())), _MESSAGE_CHARS)
    return ModelError(f"{model}: {line}", error.fault, retry_after=error.retry_after)


def _read(body: Any) -> tuple[str, str]:
    if isinstance(body, dict) and body.get("error"):
        body = body["error"]
    if not isinstance(body, dict):
        return str(body or ""), ""
    details = body.get("details")
    codes = body.get("type"), body.get("code"), isinstance(details, dict) and details.get("error_code")
    named = dict.fromkeys(code for code in codes if isinstance(code, str) and code != "error")
    return str(body.get("message") or body), " ".join(named)


def _fault(status: int | None, codes: str, message: str, should_retry: str | None) -> Fault:
    if _NO_CREDIT.search(codes):
        return "fatal"
    if status in (None, 400, 413, 422):
        if status == 413 or _OVERFLOW.search(f"{codes} {message}"):
            return "overflow"
        if _THINKING.search(f"{codes} {message}"):
            return "thinking"
    if status is None:
        passing = not _REFUSED_IN_STREAM.search(codes)
    elif should_retry in ("true", "false"):
        passing = should_retry == "true"
    else:
        passing = status in (408, 409, 429) or status >= 500
    return "transient" if passing else "fatal"


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        try:
            seconds = float(headers.get(name, "")) * unit
        except ValueError:
            continue
        return max(seconds, 0) if math.isfinite(seconds) else None
    date = email.utils.parsedate_tz(headers.get("retry-after", ""))
    return max(email.utils.mktime_tz(date) - time.time(), 0) if date else None
