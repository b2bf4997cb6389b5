"""From messages to response bodies."""

from collections.abc import Iterator
from typing import Any

import msgspec
from google.protobuf.message import Message
from starlette.responses import Response

from noeta_client import v1 as pb
from noeta_client.codec import encode
from noeta_client.codec.form import form_of, parse_exactly

JSON = "application/json"
HEARTBEAT = b": heartbeat\n\n"


def json_response(message: Message) -> Response:
    """The JSON form, with empty lists written out. Events stay exactly as the codec writes them."""
    value = parse_exactly(encode(message))
    _add_lists(value, message.DESCRIPTOR)
    return Response(msgspec.json.encode(value), media_type=JSON)


def _add_lists(value: dict[str, Any], descriptor: Any) -> None:
    for field in form_of(descriptor).fields:
        if field.map_value:
            continue
        if field.repeated:
            value.setdefault(field.key, [])
        if field.message and field.message is not pb.Recorded.DESCRIPTOR and field.key in value:
            for item in value[field.key] if field.repeated else [value[field.key]]:
                _add_lists(item, field.message)


def named_event(name: str, message: Message) -> bytes:
    return b"event: %b\ndata: %b\n\n" % (name.encode(), encode(message))


def server_sent(update: pb.WatchResponse) -> Iterator[bytes]:
    """Write an update as server-sent events. Compact JSON has no line break, so one `data` line is enough."""
    for recorded in update.page.events:
        yield b"id: %d\ndata: %b\n\n" % (recorded.seq, encode(recorded))
    if update.HasField("live_text"):
        yield named_event("live_text", update.live_text)
    if update.HasField("outcome"):
        yield named_event("outcome", update.outcome)
    if update.HasField("heartbeat"):
        yield HEARTBEAT
