"""What a failed call means, and how long to pause before sending it again."""

import random
import re
from collections.abc import Iterator
from typing import Any

import grpc
from grpc import StatusCode

from noeta_client import errors
from noeta_client.connection import Target
from noeta_client.contract.text import clip

RETRYABLE = (errors.Unavailable, errors.Overloaded)

# How gRPC words a stream that a proxy or a dying peer cut, under the code INTERNAL or UNKNOWN.
# grpc.aio says "from Core" in place of the true status when an upload ends in the middle of a write.
_CUT = re.compile(
    r"RST_STREAM|GOAWAY|stream removed|socket closed|connection reset|http2 header|error from Core", re.I
)
# gRPC says this of a port that was open, but where no HTTP/2 session came about.
_NEVER_CONNECTED = "failed to connect to all addresses"
_HANDSHAKE = re.compile(
    r"ssl|tls|handshake|certificate|verification|socket closed|reset by peer|broken pipe|end of tcp", re.I
)


def backoff() -> Iterator[float]:
    """Seconds to pause before each resend: 0.05 at first, doubling up to 1, with jitter."""
    ceiling = 0.1
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(ceiling * 2, 1.0)


def translate(error: grpc.RpcError, target: Target) -> errors.NoetaError:
    """The typed error for a failed call. Its text is one line."""
    code, detail = error.code(), " ".join((error.details() or "").split())
    kind = errors.BY_REASON.get(stated_reason(error))
    if kind is errors.BadToken or code == StatusCode.UNAUTHENTICATED:
        fault = "refused the token" if target.token else "needs a token"
        return errors.BadToken(
            f"The store at {target.address} {fault}; "
            "set NOETA_TOKEN to what `noeta token` prints where the store runs"
        )
    return kind(detail) if kind else _by_code(code, clip(detail, 400) or code.name, target)


def stated_reason(error: grpc.RpcError) -> str:
    """The reason that a Noeta server gave. Empty when the failure came from anything else."""
    trailers: Any = error.trailing_metadata()
    for key, value in trailers or ():
        if key == "grpc-status-details-bin":
            # Imported here to keep it out of every command's start-up.
            from google.rpc import error_details_pb2, status_pb2

            info = error_details_pb2.ErrorInfo()
            for detail in status_pb2.Status.FromString(value).details:
                if detail.Unpack(info) and info.domain == errors.DOMAIN:
                    return str(info.reason)
    return ""


def _by_code(code: StatusCode, detail: str, target: Target) -> errors.NoetaError:
    address = target.address
    if code in (StatusCode.UNAVAILABLE, StatusCode.CANCELLED, StatusCode.DEADLINE_EXCEEDED) or (
        code in (StatusCode.INTERNAL, StatusCode.UNKNOWN) and _CUT.search(detail)
    ):
        cause = clip(detail.rpartition(": ")[2], 100)
        if _HANDSHAKE.search(detail) and _NEVER_CONNECTED in detail:
            advice = "check the NOETA_TLS_* settings" if target.tls else "if it serves TLS, set NOETA_TLS_CA"
            return errors.Unavailable(f"Cannot reach the store at {address} ({cause}); {advice}")
        return errors.Unavailable(
            f"Cannot reach the store at {address} ({cause}); "
            "start one with `noeta serve`, or set NOETA_STORE to its address"
        )
    if code == StatusCode.RESOURCE_EXHAUSTED:
        if "larger than max" in detail:
            return errors.TooLarge(f"A message is too large for {address} ({detail}); send less at once")
        return errors.Overloaded(f"The store at {address} is overloaded ({detail}); try again shortly")
    if code == StatusCode.UNIMPLEMENTED:
        return errors.InvalidRequest(
            f"The server at {address} lacks this call ({detail}); check that it is an up-to-date store"
        )
    kind = {
        StatusCode.PERMISSION_DENIED: errors.Forbidden,
        StatusCode.INVALID_ARGUMENT: errors.InvalidRequest,
    }.get(code, errors.Internal)
    return kind(f"The call to {address} failed with {code.name} ({detail}); see the log of the server there")
