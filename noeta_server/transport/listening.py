"""Where a server may listen, and with what TLS."""

import ipaddress
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import grpc

from noeta_client.connection.renewal import Renewed
from noeta_client.connection.tls import read_authorities, read_identity
from noeta_client.errors import InvalidRequest
from noeta_server.startup import StartupError

_T = TypeVar("_T")


@dataclass(frozen=True)
class ServerTls:
    """PEM files. With `client_ca`, every caller must show a certificate that it signed."""

    cert: Path | None
    key: Path | None
    client_ca: Path | None = None

    def credentials(self) -> grpc.ServerCredentials:
        """Credentials that look at the files again for each new connection."""
        renewed = self._renewed(self._grpc_configuration)
        in_use = renewed.current()

        def fetch() -> grpc.ServerCertificateConfiguration | None:
            nonlocal in_use
            before, in_use = in_use, renewed.current()
            return None if in_use is before else in_use

        # gRPC takes None to mean that nothing has changed, which its type stubs leave out.
        mutual = self.client_ca is not None
        return grpc.dynamic_ssl_server_credentials(in_use, fetch, mutual)  # type: ignore[arg-type]

    def context(self) -> ssl.SSLContext:
        """Build the same TLS settings for the HTTP port."""
        renewed = self._renewed(self._ssl_context)

        def choose(connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
            connection.context = renewed.current()

        # The callback runs in every handshake, even if the client names no server.
        context = renewed.current()
        context.sni_callback = choose
        return context

    def _renewed(self, build: Callable[[], _T]) -> Renewed[_T]:
        try:
            return Renewed((self.cert, self.key, self.client_ca), build)
        except InvalidRequest as error:
            raise StartupError(f"Cannot serve TLS: {error}") from None

    def _grpc_configuration(self) -> grpc.ServerCertificateConfiguration:
        identity = read_identity(self.key, self.cert)
        callers = read_authorities(self.client_ca) if self.client_ca else None
        return grpc.ssl_server_certificate_configuration([identity], callers)

    def _ssl_context(self) -> ssl.SSLContext:
        # This names the file that is at fault, which the ssl module's errors do not.
        self._grpc_configuration()
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(str(self.cert), self.key, password="")
        if self.client_ca:
            context.load_verify_locations(self.client_ca)
            context.verify_mode = ssl.CERT_REQUIRED
            # A resumed session would skip the check against an authority that has since been replaced.
            context.num_tickets = 0
            context.options |= ssl.OP_NO_TICKET
        return context


def bind(server: grpc.aio.Server, listen: str, tls: ServerTls | None, mesh: bool) -> str:
    """Bind the server to `listen`, and return the address with the port that was picked."""
    # A plain socket tries the address first: gRPC does not report why a bind failed.
    trial, host = listening_socket(listen, mesh or tls is not None, "--listen")
    trial.close()
    _, port = split_listen(listen)
    try:
        if tls:
            port = server.add_secure_port(f"{host}:{port}", tls.credentials())
        else:
            port = server.add_insecure_port(f"{host}:{port}")
    except RuntimeError:
        raise StartupError(f"Cannot listen on {listen}; choose another address with --listen") from None
    return f"{host}:{port}"


def listening_socket(listen: str, encrypted: bool, flag: str) -> tuple[socket.socket, str]:
    """Return a socket bound to `listen`, and its host as an IP address. Errors name the option `flag`."""
    host, port = split_listen(listen)
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        ip = ipaddress.ip_address(address[0])
        if not (ip.is_loopback or encrypted):
            raise StartupError(
                f"Refusing to listen on {listen}, where tokens would cross the network unencrypted: "
                "use 127.0.0.1, give --tls-cert and --tls-key, or pass --mesh if a service mesh provides TLS"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        cause = str(getattr(error, "strerror", error)).partition(" (")[0]
        raise StartupError(
            f"Cannot listen on {listen}: {cause}; choose another address with {flag}"
        ) from None
    return listener, f"[{ip}]" if ip.version == 6 else str(ip)


def split_listen(listen: str) -> tuple[str, int]:
    host, _, digits = listen.rpartition(":")
    if not (host and digits.isdecimal() and int(digits) < 65536):
        raise StartupError(f"Cannot listen on {listen!r}: give HOST:PORT, such as 127.0.0.1:7470")
    return host, int(digits)
