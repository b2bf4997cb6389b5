"""A client's TLS settings, and reading certificate files."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path

import grpc

from noeta_client.errors import InvalidRequest

_SWITCH = {"": False, "0": False, "false": False, "1": True, "true": True}


@dataclass(frozen=True, kw_only=True)
class Tls:
    """PEM files. `Tls()` trusts the public authorities; `cert` and `key` are for mutual TLS."""

    ca: str | Path | None = None
    cert: str | Path | None = None
    key: str | Path | None = None
    # The name in the server's certificate, where that is not the host that is dialled.
    server_name: str | None = None

    @property
    def files(self) -> tuple[str | Path | None, ...]:
        return self.ca, self.cert, self.key

    def credentials(self) -> grpc.ChannelCredentials:
        key, cert = read_identity(self.key, self.cert) if self.key or self.cert else (None, None)
        return grpc.ssl_channel_credentials(read_authorities(self.ca) if self.ca else None, key, cert)


def tls_from_environment() -> Tls | None:
    """Read the NOETA_TLS variables. Setting any of them turns TLS on."""

    def setting(name: str) -> str | None:
        return os.environ.get(name, "").strip() or None

    tls = Tls(
        ca=setting("NOETA_TLS_CA"),
        cert=setting("NOETA_TLS_CLIENT_CERT"),
        key=setting("NOETA_TLS_CLIENT_KEY"),
        server_name=setting("NOETA_TLS_SERVER_NAME"),
    )
    switch = (setting("NOETA_TLS") or "").lower()
    if switch not in _SWITCH:
        raise InvalidRequest(f"NOETA_TLS must be 1, 0, true or false, not {switch!r}")
    return tls if _SWITCH[switch] or tls != Tls() else None


# gRPC would report a bad file only as a failed bind or handshake, so `ssl` tries each one first.
def read_authorities(path: str | Path) -> bytes:
    pem = _read(path)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(path)
    except ssl.SSLError:
        raise InvalidRequest(f"{path} holds no certificate; give a PEM file") from None
    return pem


def read_identity(key: str | Path | None, cert: str | Path | None) -> tuple[bytes, bytes]:
    if not (key and cert):
        raise InvalidRequest("TLS needs both a certificate and its key; give the missing one")
    pems = _read(key), _read(cert)
    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_cert_chain(cert, key, password="")
    except ssl.SSLError:
        raise InvalidRequest(
            f"{cert} and {key} are not a certificate and its key; give PEM files with no passphrase"
        ) from None
    return pems


def _read(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes().removeprefix(b"\xef\xbb\xbf")
    except OSError as error:
        raise InvalidRequest(f"Cannot read the TLS file {path}: {error.strerror}") from None
