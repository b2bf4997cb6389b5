"""The servers' options for TLS and back-pressure."""

from pathlib import Path
from typing import Annotated

from typer import Option

from noeta_client.connection.tls import tls_from_environment
from noeta_client.contract.limits import MIB
from noeta_server.cli.common.exits import CommandError
from noeta_server.transport.admission import Limits
from noeta_server.transport.listening import ServerTls

WRITE_MIB = Limits.write_bytes // MIB

TlsCert = Annotated[
    Path | None, Option(metavar="FILE", envvar="NOETA_TLS_CERT", help="Serve TLS with this PEM certificate.")
]
TlsKey = Annotated[Path | None, Option(metavar="FILE", envvar="NOETA_TLS_KEY", help="The certificate's key.")]
TlsClientCa = Annotated[
    Path | None,
    Option(metavar="FILE", envvar="NOETA_TLS_CLIENT_CA", help="Admit only callers that this CA signed."),
]
MaxWrites = Annotated[
    int, Option(metavar="N", envvar="NOETA_MAX_WRITES", min=1, help="Writes that may wait for a commit.")
]
MaxWriteMib = Annotated[
    int, Option(metavar="N", envvar="NOETA_MAX_WRITE_MIB", min=1, help="The size of those writes, in all.")
]
MaxStreams = Annotated[
    int, Option(metavar="N", envvar="NOETA_MAX_STREAMS", min=1, help="Streams that may be open at once.")
]
MaxUploads = Annotated[
    int, Option(metavar="N", envvar="NOETA_MAX_UPLOADS", min=1, help="Uploads that may run at once.")
]


def server_tls(cert: Path | None, key: Path | None, client_ca: Path | None) -> ServerTls | None:
    return ServerTls(cert, key, client_ca) if cert or key or client_ca else None


def runner_tls_flags(tls: ServerTls | None) -> list[str]:
    """Return flags for the runner of `noeta serve`, which shares the store's certificate and calls it."""
    if tls is None:
        return []
    client = tls_from_environment()
    if client is None:
        raise CommandError("the runner must trust the store's certificate; set NOETA_TLS_CA, or NOETA_TLS=1")
    if tls.client_ca and not client.cert:
        raise CommandError(
            "the runner needs a certificate; set NOETA_TLS_CLIENT_CERT and NOETA_TLS_CLIENT_KEY"
        )
    return tls_flags(tls)


def tls_flags(tls: ServerTls | None) -> list[str]:
    if tls is None:
        return []
    files = {"cert": tls.cert, "key": tls.key, "client-ca": tls.client_ca}
    return [f"--tls-{name}={path}" for name, path in files.items() if path]
