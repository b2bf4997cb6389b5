"""From an HTTP request to messages. The codec checks their shape, and the store everything else."""

import re
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, TypeVar

from google.protobuf.descriptor import FieldDescriptor as Types
from google.protobuf.message import Message
from starlette.requests import Request

from noeta_client import v1 as pb
from noeta_client.codec import decode, from_builtins
from noeta_client.codec.form import Field
from noeta_client.contract.labels import parse_labels
from noeta_client.contract.text import clip
from noeta_client.errors import BadToken, InvalidRequest
from noeta_server.transport.buffers import Reservation
from noeta_server.web.calls import Backend, Call
from noeta_server.web.offloading import on_thread_if_large
from noeta_server.web.pacing import Buffers, read_body
from noeta_server.web.routes import FILTER, LAST_EVENT_ID, Route

_T = TypeVar("_T")

_BEARER = re.compile(r"bearer +([!-~]{1,1024})", re.IGNORECASE | re.ASCII)
_METADATA_VALUE = re.compile(r"[!-~]{1,512}")
_INTEGER = re.compile(r"-?[0-9]{1,30}")
_FRACTION = re.compile(r"-?[0-9]{1,30}\.[0-9]{1,30}")
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False}


async def read_call(request: Request, route: Route, backend: Backend) -> Call:
    call = bare_call(request, backend)
    headers = {name: _header(request, name) for name in route.headers}
    parameters = request.query_params.multi_items()
    if resumed := headers.get(LAST_EVENT_ID):
        parameters.append(("after", resumed))
    query = _query(parameters, route)
    buffers: Buffers = request.state.buffers
    call = replace(call, path=request.path_params, headers=headers, query=query)
    if not route.body:
        if route.method == "POST" and "label" in route.parameters() and _has_body(request):
            await call.ask(pb.GetCallerRequest())
            # A filter or a dry run that was ignored would touch more tasks than the caller meant.
            raise InvalidRequest("This route takes no body; give the filter and dry_run in the query")
        return call
    # Only the store knows the tokens. Asking it first keeps a stranger's body out of memory.
    await call.ask(pb.GetCallerRequest())
    return replace(call, body=await _body(request, route.body, buffers.body))


def _has_body(request: Request) -> bool:
    return request.headers.get("content-length", "0") != "0" or "transfer-encoding" in request.headers


def bare_call(request: Request, backend: Backend) -> Call:
    """A call with the request's token, which nobody has checked yet, and nothing else of the request."""
    headers = request.headers
    metadata = call_metadata_of(headers.get("authorization", ""), headers.get("traceparent", ""))
    return Call(backend, metadata, request.state.buffers.response)


def call_metadata_of(authorization: str, trace: str = "") -> tuple[tuple[str, str], ...]:
    bearer = _BEARER.fullmatch(authorization)
    if not bearer:
        raise BadToken('No token: send the header "Authorization: Bearer TOKEN"; `noeta token` prints it')
    token = ("authorization", f"Bearer {bearer[1]}")
    return (token, ("traceparent", trace)) if _METADATA_VALUE.fullmatch(trace) else (token,)


def _header(request: Request, name: str) -> str:
    try:
        return request.headers.get(name, "").encode("latin-1").decode()
    except UnicodeDecodeError:
        raise InvalidRequest(f"The {name} header is not UTF-8") from None


def _query(parameters: Iterable[tuple[str, str]], route: Route) -> Message | None:
    """Read the query.

    An unknown name is refused, or a misspelt filter would match all. So is an empty value, except in a GET.
    """
    fields = route.parameters()
    values: dict[str, Any] = {}
    for name, text in parameters:
        field = fields.get(name)
        if field is None:
            known = f"use {', '.join(fields)}" if fields else "this route takes none"
            raise InvalidRequest(f"Unknown query parameter {clip(name, 40)!r}; {known}")
        if not text and route.method != "GET":
            raise InvalidRequest(f"The query parameter {name!r} is empty; give it a value or leave it out")
        if field.map_value:
            values.setdefault(field.key, []).extend([text] if text else [])
        elif text and field.repeated:
            values.setdefault(field.key, []).append(_scalar(text, field))
        elif text:
            values[field.key] = _scalar(text, field)
    if route.query is None:
        return None
    if "labels" in values:
        values["labels"] = parse_labels(values["labels"])
    if FILTER in route.query.DESCRIPTOR.fields_by_name:
        # Each of the two messages reads only the keys that it knows.
        values[FILTER] = dict(values)
    return from_builtins(values, route.query)


def _scalar(text: str, field: Field) -> object:
    """Convert the text to its field's type. Text that does not fit is left for the codec to refuse."""
    if field.type == Types.TYPE_BOOL:
        return _BOOLEANS.get(text.lower(), text)
    if field.type == Types.TYPE_DOUBLE and _FRACTION.fullmatch(text):
        return float(text)
    return int(text) if field.type != Types.TYPE_STRING and _INTEGER.fullmatch(text) else text


async def _body(request: Request, kind: type[Message], reserved: Reservation) -> Message:
    data = await read_body(request, reserved) or b"{}"
    return await on_thread_if_large(len(data), decode, data, kind)
