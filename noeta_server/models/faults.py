"""What a provider's error means for the runner."""

import email.utils
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from noeta_client.contract.text import clean, clip
from noeta_server.models.refusals import may_be_about_content
from noeta_server.sdk.model import Fault, ModelError

_MESSAGE_CHARS = 1000
# Neither has a code that every server uses, so the wording is all there is to go by.
_OVERFLOW = re.compile(
    r"context[ _](length|window|size|limit)|(prompt|input) (is )?too long|request_too_large"
    r"|input token count.{0,40}exceeds|maximum (prompt|model) length|reduce the length of the messages"
    r"|too many input tokens|exceeded model token limit",
    re.IGNORECASE,
)
_THINKING = re.compile(
    r"`(redacted_)?thinking`|thinking blocks?\b|encrypted[ _]content|'reasoning' (item|was)", re.IGNORECASE
)
_NO_CREDIT = re.compile(r"insufficient_quota|spend_limit_reached|billing_error")
_RATE_LIMIT = re.compile(r"rate_limit|tokens per (min|hour|day)", re.IGNORECASE)
_ALLOWANCE = re.compile(r"Limit (\d{1,15}), Requested (\d{1,15})")
_REFUSED_IN_STREAM = re.compile(r"invalid|authentication|permission|not_found|policy|image|mismatch")


class BadRequest(ModelError):
    """The server refused the request as it was written, so another form of it may be accepted."""


def provider_error(
    body: object, status: int | None = None, headers: Mapping[str, str] | None = None
) -> ModelError:
    """`status` is None for an error that arrived inside a stream."""
    message, codes = _read(body)
    headers = headers or {}
    meant = status or _status_in(body)
    fault = _fault(meant, codes, message, headers.get("x-should-retry"))
    refused = (
        fault != "overflow" and not _NO_CREDIT.search(codes) and may_be_about_content(body, meant, message)
    )
    # A failure inside a stream is a refusal only if it is not one that passes.
    refused = refused and (meant is not None or fault != "transient")
    fault = "fatal" if refused and fault == "transient" else fault
    label = " ".join(filter(None, (f"HTTP {status}" if status else "error in the stream", codes)))
    kind = BadRequest if meant in (400, 422) and not _NO_CREDIT.search(codes) else ModelError
    return kind(
        f"{label}: {message}" if message else label,
        fault,
        retry_after=_retry_after(headers),
        refused=refused,
        rate_limited=meant == 429 or "rate_limit" in codes,
    )


def ended_early() -> ModelError:
    return ModelError("the stream ended before the reply was complete", "transient")


def unusable_stop(reason: str, *, passing: bool) -> ModelError:
    return ModelError(
        f"the reply was discarded: it stopped with {reason!r}", "transient" if passing else "fatal"
    )


def for_the_log(error: ModelError, model: str) -> ModelError:
    """One short line that names the model."""
    line = clip(clean(" ".join(str(error).split())), _MESSAGE_CHARS)
    return type(error)(
        f"{model}: {line}",
        error.fault,
        retry_after=error.retry_after,
        refused=error.refused,
        rate_limited=error.rate_limited,
    )


def _innermost(body: Any) -> Any:
    """The error itself. Servers wrap it in {"error": ...}, and Gemini wraps that in a list."""
    if isinstance(body, list) and body:
        body = body[0]
    return body["error"] if isinstance(body, dict) and body.get("error") else body


def _status_in(body: Any) -> int | None:
    """A gateway that has already answered 200 gives the real status as the error's code."""
    error = _innermost(body)
    code = error.get("code") if isinstance(error, dict) else None
    return code if isinstance(code, int) and 400 <= code < 600 else None


def _read(body: Any) -> tuple[str, str]:
    body = _innermost(body)
    if not isinstance(body, dict):
        return str(body or ""), ""
    details, metadata = body.get("details"), body.get("metadata")
    codes = body.get("type"), body.get("code"), isinstance(details, dict) and details.get("error_code")
    named = dict.fromkeys(code for code in codes if isinstance(code, str) and code != "error")
    message = str(body.get("message") or body)
    if isinstance(metadata, dict) and metadata.get("raw"):
        # OpenRouter's own message says only that the provider behind it failed.
        message += f" ({metadata.get('provider_name') or 'upstream'}: {metadata['raw']})"
    return message, " ".join(named)


def _fault(status: int | None, codes: str, message: str, should_retry: str | None) -> Fault:
    if _NO_CREDIT.search(codes):
        return "fatal"
    if status in (413, 429) and _RATE_LIMIT.search(f"{codes} {message}"):
        # No wait makes room for a request that is larger than the whole allowance.
        if (sizes := _ALLOWANCE.search(message)) and int(sizes[2]) > int(sizes[1]):
            return "fatal"
        if status == 413:
            return "transient"
    # llama.cpp has sent this code with a 500.
    if status in (None, 400, 413, 422) or "exceed_context_size" in codes:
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
