"""Where a remote agent is, and where its credentials may go."""

import ssl
from collections.abc import Collection, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Literal, NamedTuple, get_args
from urllib.parse import urlsplit

from noeta_client.connection import TOKEN_TEXT, is_loopback
from noeta_client.contract.limits import LEAST_SECRET_CHARS
from noeta_server.sdk.headers import checked_headers

Transport = Literal["jsonrpc", "grpc"]
_CARD_PATH = "/.well-known/agent-card.json"
_PORTS = {"http": 80, "https": 443}


class Origin(NamedTuple):
    scheme: str
    host_and_port: str


def origin_of(url: str) -> Origin:
    """Raises ValueError, which does not quote the URL, since that may hold a password."""
    parts = urlsplit(url)
    if parts.scheme not in _PORTS or not parts.hostname or not url.isprintable() or "\\" in url:
        raise ValueError("a URL must start with https:// or http://, and name a host")
    if "@" in parts.netloc:
        raise ValueError("a URL cannot hold a user or a password; pass token or headers")
    host = f"[{parts.hostname}]" if ":" in parts.hostname else parts.hostname
    return Origin(parts.scheme, f"{host}:{parts.port or _PORTS[parts.scheme]}")


class Address:
    def __init__(
        self,
        url: str,
        token: str,
        headers: Mapping[str, str],
        origins: Collection[str],
        transport: Transport | None,
        ca_file: str | PathLike[str] | None,
        mesh: bool,
    ) -> None:
        for wrong, advice in (
            (not isinstance(url, str) or "?" in url or "#" in url, "url must be text with no ? or #"),
            (
                not (isinstance(token, str) and TOKEN_TEXT.fullmatch(token.strip())),
                "token must be one word of ASCII",
            ),
            (isinstance(origins, str), "origins takes a list"),
            (transport not in (None, *get_args(Transport)), 'transport must be "jsonrpc" or "grpc"'),
            (ca_file is not None and not Path(ca_file).is_file(), f"there is no file {ca_file}"),
        ):
            if wrong:
                raise ValueError(advice)
        self.url, self.transport = url.removesuffix(_CARD_PATH), transport
        self.origin = origin_of(url)
        self.trusted = {self.origin, *map(origin_of, origins)}
        if not mesh and any(
            each.scheme == "http" and not is_loopback(each.host_and_port) for each in self.trusted
        ):
            raise ValueError(
                "calls would cross the network unencrypted; use https://, "
                "or mesh=True if a service mesh provides TLS"
            )
        self.authorities = Path(ca_file).read_bytes() if ca_file else None
        self.headers = checked_headers(headers, "headers")
        hidden = [word for value in self.headers.values() for word in value.split()[-1:]]
        self._secrets = [each for each in (token.strip(), *hidden) if len(each) >= LEAST_SECRET_CHARS]
        if token.strip():
            self.headers["authorization"] = f"Bearer {token.strip()}"

    @cached_property
    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cadata=self.authorities.decode() if self.authorities else None)

    def scrubbed(self, text: str) -> str:
        """A server may quote the credentials that it was sent."""
        for secret in self._secrets:
            text = text.replace(secret, "[secret]")
        return text
