"""W3C trace context, without depending on OpenTelemetry."""

import re
import sys

Metadata = tuple[tuple[str, str], ...]

# Ids of all zeros are invalid, and only a version after 00 may have more fields.
_TRACEPARENT = re.compile(
    r"(?!ff)(?!00.{54})[0-9a-f]{2}-((?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2})(?:-.*)?"
)


def checked_traceparent(text: str) -> str:
    """The value in the form of version 00. Empty if it is malformed, which the standard says to ignore."""
    match = _TRACEPARENT.fullmatch(text.strip())
    return f"00-{match[1]}" if match else ""


def current_traceparent() -> str:
    """Empty unless the application has loaded OpenTelemetry and a span is current."""
    # Another thread may be halfway through importing it.
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span is None or not (span := current_span().get_span_context()).is_valid:
        return ""
    return f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"


def with_trace(metadata: Metadata) -> Metadata:
    traceparent = current_traceparent()
    return (*metadata, ("traceparent", traceparent)) if traceparent else metadata
