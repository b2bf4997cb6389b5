"""Finding a store, and opening channels to it."""

import ipaddress
import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

import grpc

from noeta_client import errors
from noeta_client.connection.home import address_path, token_path
from noeta_client.connection.home import home as current_home
from noeta_client.connection.renewal import RenewingAioChannel, RenewingSyncChannel
from noeta_client.connection.tls import Tls, tls_from_environment
from noeta_client.contract.limits import APPEND_BYTES
from noeta_client.contract.text import clip

DEFAULT_ADDRESS = "127.0.0.1:7470"
KEEPALIVE_MS = 30_000

_ADDRESS = re.compile(r"(\[[\w:.%]+\]|[\w.-]+):([0-9]{1,5})")
# These are the characters that gRPC metadata can carry unchanged.
TOKEN_TEXT = re.compile(r"[!-~]*")
_PADDING = "\ufeff \t\r\n"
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
        return is_loopback(self.address)


def find_target(
    address: str | None = None,
    token: str | None = None,
    *,
    home_token: bool = True,
    folder: Path | None = None,
    tls: Tls | None = None,
) -> Target:
    """Take each part from its argument, else the environment, else the home (or `folder`, if given)."""
    folder = folder or current_home()
    address = _given(address, "NOETA_STORE") or _saved(address_path(folder)) or DEFAULT_ADDRESS
    if not Target(address).is_well_formed:
        raise errors.InvalidRequest(
            f"{clip(address, 80)!r} is not a store's address: give HOST:PORT, such as {DEFAULT_ADDRESS}"
        )
    token = _given(token, "NOETA_TOKEN")
    if not token and home_token and is_loopback(address):
        token = saved_token(folder)
    if not TOKEN_TEXT.fullmatch(token):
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


def is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def aio_channel(target: Target, *more_options: tuple[str, int]) -> grpc.aio.Channel:
    if target.address.startswith("unix:/"):
        return grpc.aio.insecure_channel(target.address, [*_OPTIONS, *more_options])
    options = [*_options(target), *more_options]
    if tls := target.tls:
        channel = RenewingAioChannel(
            tls.files, lambda: grpc.aio.secure_channel(f"dns:///{target.address}", tls.credentials(), options)
        )
        return cast(grpc.aio.Channel, channel)
    return grpc.aio.insecure_channel(f"dns:///{target.address}", options)


def sync_channel(target: Target) -> grpc.Channel:
    if tls := target.tls:
        channel = RenewingSyncChannel(
            tls.files,
            lambda: grpc.secure_channel(f"dns:///{target.address}", tls.credentials(), _options(target)),
        )
        return cast(grpc.Channel, channel)
    return grpc.insecure_channel(f"dns:///{target.address}", _options(target))


def _options(target: Target) -> list[tuple[str, int | str]]:
    options: list[tuple[str, int | str]] = [*_OPTIONS]
    options.append(("grpc.enable_http_proxy", int(not is_loopback(target.address))))
    if target.tls and target.tls.server_name:
        options.append(("grpc.ssl_target_name_override", target.tls.server_name))
    return options
