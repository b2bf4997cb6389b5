"""Finding a store, opening channels to it, and reading its errors."""

import ipaddress
import os
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import grpc
from grpc import StatusCode

from noeta_client import errors
from noeta_client.home import address_path, home, token_path
from noeta_client.limits import APPEND_BYTES
from noeta_client.text import clip
from noeta_client.tls import Tls, tls_from_environment

DEFAULT_ADDRESS = "127.0.0.1:7470"
KEEPALIVE_MS = 30_000
RETRYABLE = (errors.Unavailable, errors.Overloaded)

_ADDRESS = re.compile(r"(\[[\w:.%]+\]|[\w.-]+):([0-9]{1,5})")
_TOKEN = re.compile(r"[!-~]*")
_PADDING = "\ufeff \t\r\n"
# How gRPC words a stream that a proxy or a dying peer cut, under the code INTERNAL or UNKNOWN.
# grpc.aio says "from Core" in place of the true status when an upload ends in the middle of a write.
_CUT = re.compile(
    r"RST_STREAM|GOAWAY|stream removed|socket closed|connection reset|http2 header|error from Core", re.I
)
# A port that was open, but where no HTTP/2 session came about.
_NEVER_CONNECTED = "failed to connect to all addresses"
_HANDSHAKE = re.compile(
    r"ssl|tls|handshake|certificate|verification|socket closed|reset by peer|broken pipe|end of tcp", re.I
)
_OPTIONS = (
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1_000),
    # Despite its name, this is the time that one attempt to connect may take.
    ("grpc.min_reconnect_backoff_ms", 4_000),
    ("grpc.dns_min_time_between_resolutions_ms", 1_000),
    # A new channel must not inherit the backoff of another one to the same address.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.keepalive_time_ms", KEEPALIVE_MS),
    ("grpc.http2.max_pings_without_data", 0),
    # Callers resend by themselves, so gRPC need not keep a copy of each request.
    ("grpc.enable_retries", 0),
    ("grpc.max_receive_message_length", APPEND_BYTES),
)


@dataclass(frozen=True)
class Target:
    """A server's HOST:PORT, the token to show it, and the TLS to reach it with."""

    address: str
    token: str = field(default="", repr=False)
    tls: Tls | None = None

    @cached_property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        return (("authorization", f"Bearer {self.token}"),) if self.token else ()

    @property
    def is_well_formed(self) -> bool:
        parts = _ADDRESS.fullmatch(self.address)
        return bool(parts and 0 < int(parts[2]) < 65536)

    @property
    def is_local(self) -> bool:
        return _is_loopback(self.address)


def find_target(
    address: str | None = None,
    token: str | None = None,
    *,
    home_token: bool = True,
    folder: Path | None = None,
    tls: Tls | None = None,
) -> Target:
    """Each part comes from its argument, else the environment, else the home, or `folder` in its place."""
    folder = folder or home()
    address = _given(address, "NOETA_STORE") or _saved(address_path(folder)) or DEFAULT_ADDRESS
    if not Target(address).is_well_formed:
        raise errors.InvalidRequest(
            f"{clip(address, 80)!r} is not a store's address: give HOST:PORT, such as {DEFAULT_ADDRESS}"
        )
    token = _given(token, "NOETA_TOKEN")
    if not token and home_token and _is_loopback(address):
        token = saved_token(folder)
    if not _TOKEN.fullmatch(token):
        raise errors.BadToken("The token must be one word of ASCII; `noeta token` prints the local store's")
    return Target(address, token, tls or tls_from_environment())


def saved_token(folder: Path) -> str:
    """A home's token; empty if it has none."""
    return _saved(token_path(folder))


def _given(value: str | None, variable: str) -> str:
    return (value or "").strip(_PADDING) or os.environ.get(variable, "").strip(_PADDING)


def _saved(path: Path) -> str:
    try:
        return path.read_text("utf-8").strip(_PADDING)
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise errors.InvalidRequest(f"Cannot read {path}: {error.strerror}; check NOETA_HOME") from None
    except UnicodeDecodeError:
        raise errors.InvalidRequest(f"Cannot read {path}: save it as UTF-8") from None


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def aio_channel(target: Target) -> grpc.aio.Channel:
    if target.address.startswith("unix:/"):
        return grpc.aio.insecure_channel(target.address, _OPTIONS)
    if target.tls:
        return grpc.aio.secure_channel(f"dns:///{target.address}", target.tls.credentials(), _options(target))
    return grpc.aio.insecure_channel(f"dns:///{target.address}", _options(target))


def sync_channel(target: Target) -> grpc.Channel:
    if target.tls:
        return grpc.secure_channel(f"dns:///{target.address}", target.tls.credentials(), _options(target))
    return grpc.insecure_channel(f"dns:///{target.address}", _options(target))


def _options(target: Target) -> list[tuple[str, int | str]]:
    options: list[tuple[str, int | str]] = [*_OPTIONS]
    options.append(("grpc.enable_http_proxy", int(not _is_loopback(target.address))))
    if target.tls and target.tls.server_name:
        options.append(("grpc.ssl_target_name_override", target.tls.server_name))
    return options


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
