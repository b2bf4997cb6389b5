"""Errors as HTTP responses."""

import traceback
from collections.abc import Mapping
from typing import Any

import msgspec
from grpc import StatusCode
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response

from noeta_client import errors
from noeta_server.web.writing import JSON

_BY_CODE = {
    StatusCode.INVALID_ARGUMENT: 400,
    StatusCode.UNAUTHENTICATED: 401,
    StatusCode.PERMISSION_DENIED: 403,
    StatusCode.NOT_FOUND: 404,
    StatusCode.ALREADY_EXISTS: 409,
    StatusCode.FAILED_PRECONDITION: 409,
    StatusCode.ABORTED: 409,
    StatusCode.RESOURCE_EXHAUSTED: 429,
    StatusCode.UNAVAILABLE: 503,
}
STATUS_HEADERS = {401: {"www-authenticate": "Bearer"}, 429: {"retry-after": "1"}, 503: {"retry-after": "1"}}


class BodyTimeout(Exception):
    """A request's body stopped arriving."""


def status_of(kind: type[errors.NoetaError]) -> int:
    return 413 if kind is errors.TooLarge else _BY_CODE.get(kind.code, 500)


def error_body(error: errors.NoetaError) -> bytes:
    return msgspec.json.encode({"error": {"reason": error.reason, "message": str(error)}})


def error_response(
    error: errors.NoetaError, status: int, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(error_body(error), status, headers or STATUS_HEADERS.get(status), JSON)


async def _refused(_: Request, error: errors.NoetaError) -> Response:
    # The error ends up in a reference cycle, so its frames would hold their messages until the garbage
    # collector runs.
    traceback.clear_frames(error.__traceback__)
    return error_response(error, status_of(type(error)))


async def _no_route(_: Request, error: HTTPException) -> Response:
    refusal = errors.InvalidRequest(f"{error.detail}; GET /openapi.json lists the routes")
    return error_response(refusal, error.status_code, error.headers)


async def _cut_short(_: Request, error: ClientDisconnect) -> Response:
    return error_response(errors.InvalidRequest("The body was cut short"), 400)


async def _timed_out(_: Request, error: BodyTimeout) -> Response:
    return error_response(errors.InvalidRequest("The body arrived too slowly; send it again"), 408)


async def _crashed(_: Request, error: Exception) -> Response:
    return error_response(errors.Internal("The request failed in the server; its log has the cause"), 500)


HANDLERS: dict[Any, Any] = {
    errors.NoetaError: _refused,
    HTTPException: _no_route,
    ClientDisconnect: _cut_short,
    BodyTimeout: _timed_out,
    Exception: _crashed,
}
