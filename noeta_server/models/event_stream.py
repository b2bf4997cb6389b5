"""From a response's bytes to the JSON values of its server-sent events.

This runs for every piece of every reply, so it works on bytes and makes no object for an event.
"""

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any, Protocol

import msgspec

from noeta_server.models.faults import provider_error
from noeta_server.sdk.model import Fault, ModelError

# The last event of the Responses API repeats the whole reply, so one event can be large.
_MAX_EVENT_MIB = 64
_QUOTED_BYTES = 4096
_USUAL_EVENT = re.compile(rb"(?:event: (?!error|ping)[\w.]+\n)?data: (\{.*)\n\n").match
_decode = msgspec.json.Decoder().decode


def parse_json(data: bytes) -> Any:
    try:
        return _decode(data)
    except ValueError:
        # Servers send NaN, and split surrogate pairs between events. Only the slower parser takes those.
        return json.loads(data)


def event_value(data: bytes, *, is_error: bool = False, may_be_cut: bool = False) -> Any:
    """Raises ModelError if the event reports an error, or is not JSON."""
    try:
        value = parse_json(data)
    except (ValueError, RecursionError) as error:
        if is_error:
            raise provider_error(data.decode(errors="replace")) from None
        # A broken connection passes. A server that writes bad JSON would do it again, and charge again.
        fault: Fault = "transient" if may_be_cut else "fatal"
        raise ModelError(f"the stream held an event that is not JSON ({error})", fault) from None
    if is_error or (isinstance(value, dict) and value.get("error")):
        raise provider_error(value)
    return value


class Events(Protocol):
    """What a route's stream is read with."""

    done: bool

    def feed(self, chunk: bytes) -> Iterator[Any]: ...

    def close(self) -> Iterator[Any]: ...


class ServerSentEvents:
    """Takes one response's body in chunks, which may end anywhere."""

    def __init__(self, content_type: str) -> None:
        # Whether `data: [DONE]` has come. Nothing after it is read.
        self.done = False
        self._closed = False
        self._content_type = content_type
        # The body's start, kept until the first event in case this turns out to be no event stream.
        self._opening: bytes | None = b""
        self._unfinished_line = bytearray()
        self._first_line, self._after_cr = True, False
        self._name, self._size = b"", 0
        self._data: list[bytes] = []

    def feed(self, chunk: bytes) -> Iterator[Any]:
        """The values of the events that this chunk completes."""
        if self._opening is not None:
            self._opening = (self._opening + chunk)[:_QUOTED_BYTES]
        self._size += len(chunk)
        if self._size > _MAX_EVENT_MIB << 20:
            raise ModelError(f"the stream held an event of over {_MAX_EVENT_MIB} MiB")
        if self._between_events and chunk.endswith(b"\n\n") and b"\r" not in chunk:
            # Most chunks are whole events of one line of JSON each, which need no reading line by line.
            start = 0
            while usual := _USUAL_EVENT(chunk, start):
                start = usual.end()
                yield event_value(usual[1])
            if start == len(chunk):
                self._size = 0
                return
            chunk = chunk[start:]
        for line in self._lines(chunk):
            if line:
                field, _, value = line.partition(b":")
                if field == b"data":
                    self._data.append(value)
                elif field == b"event":
                    self._name = value.strip()
                continue
            name, data = self._name, b"\n".join(self._data).strip()
            self._name, self._size = b"", 0
            self._data.clear()
            if data.startswith(b"[DONE]"):
                self.done = True
                return
            if data or name == b"error":
                self._opening = None
                if name != b"ping":
                    yield event_value(data, is_error=name == b"error", may_be_cut=self._closed)

    @property
    def _between_events(self) -> bool:
        return self._opening is None and not (
            self._unfinished_line or self._data or self._name or self._after_cr or self._closed
        )

    def close(self) -> Iterator[Any]:
        """The body has ended. Some servers leave out the blank line after their last event."""
        opening, self._closed = self._opening, True
        yield from self.feed(b"\n\n\n")
        if opening and self._opening and not self.done and "text/event-stream" not in self._content_type:
            raise self._not_a_stream(opening)

    def _lines(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes. One ends with CR, LF or both."""
        if self._after_cr:
            chunk = chunk.removeprefix(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        lines = chunk.splitlines()
        rest = lines.pop() if lines and not (self._after_cr or chunk.endswith(b"\n")) else b""
        if lines and self._unfinished_line:
            lines[0] = bytes(self._unfinished_line) + lines[0]
            self._unfinished_line.clear()
        self._unfinished_line += rest
        if lines and self._first_line:
            self._first_line, lines[0] = False, lines[0].removeprefix(codecs.BOM_UTF8)
        return lines

    def _not_a_stream(self, opening: bytes) -> ModelError:
        """Some gateways report an error as plain JSON with status 200."""
        try:
            body = parse_json(opening)
        except (ValueError, RecursionError):
            body = None
        if isinstance(body, dict) and body.get("error"):
            return provider_error(body)
        return ModelError(
            f"the server answered with {self._content_type or 'no content type'}, not an event stream. "
            f"Check the base URL, and that the server can stream. It sent: {opening.decode(errors='replace')}"
        )
