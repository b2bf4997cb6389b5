"""Errors as each transport reports them."""

import logging
import traceback

import grpc
import msgspec
from a2a.utils import errors as a2a
from a2a.utils.error_handlers import build_error_details
from a2a.utils.proto_utils import validation_errors_to_bad_request

from noeta_client import errors
from noeta_server.transport.guests import Refusal
from noeta_server.web.failures import status_of

log = logging.getLogger(__name__)

RequestId = str | int | None

_A2A_DOMAIN = "a2a-protocol.org"
# JSON-RPC leaves this code to servers, and A2A gives it no meaning.
_SERVER_ERROR = -32000
_INTERNAL = a2a.JSON_RPC_ERROR_CODE_MAP[a2a.InternalError]
# The store's errors that A2A has a name for.
_NAMED: dict[type[Exception], type[a2a.A2AError]] = {
    errors.InvalidRequest: a2a.InvalidParamsError,
    errors.TaskNotFound: a2a.TaskNotFoundError,
    errors.TurnNotFound: a2a.TaskNotFoundError,
}


def _in_a2a_terms(error: Exception) -> Exception:
    kind = _NAMED.get(type(error))
    return kind(str(error)) if kind else error


def json_rpc_error(error: Exception, request_id: RequestId) -> tuple[int, bytes]:
    """The HTTP status and the body. Errors outside A2A get a status, which proxies and clients act on."""
    if not isinstance(error, a2a.A2AError | errors.NoetaError):
        log.error("an A2A request failed", exc_info=error)
        error = errors.Internal("The request failed in the server; its log has the cause")
    # The error ends up in a reference cycle, which would keep the messages in its frames.
    traceback.clear_frames(error.__traceback__)
    error = _in_a2a_terms(error)
    if isinstance(error, a2a.A2AError):
        # The SDK's `build_error_response` fails on a parse error.
        code = a2a.JSON_RPC_ERROR_CODE_MAP.get(type(error), _INTERNAL)
        return 200, _fault(request_id, code, error, build_error_details(error))
    assert isinstance(error, errors.NoetaError)
    status = status_of(type(error))
    info = {
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": error.reason,
        "domain": errors.DOMAIN,
    }
    return status, _fault(request_id, _INTERNAL if status == 500 else _SERVER_ERROR, error, [info])


def _fault(request_id: RequestId, code: int, error: Exception, details: object) -> bytes:
    fault = {"code": code, "message": str(error), "data": details}
    return msgspec.json.encode({"jsonrpc": "2.0", "id": request_id, "error": fault})


def grpc_error(error: Exception) -> Exception:
    """What to raise to the gRPC server, which already knows how to report the store's errors."""
    error = _in_a2a_terms(error)
    if not isinstance(error, a2a.A2AError):
        return error
    mapping = a2a.A2A_ERROR_MAPPING.get(type(error), a2a.A2A_ERROR_MAPPING[a2a.InternalError])
    violations = (error.data or {}).get("errors")
    details = [validation_errors_to_bad_request(violations[:5])] if violations else []
    return Refusal(grpc.StatusCode[mapping.grpc_status], str(error), _A2A_DOMAIN, mapping.reason, details)
