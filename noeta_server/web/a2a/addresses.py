"""The addresses that an agent's card gives its callers."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from noeta_server.startup import StartupError

_HOST = r"(?P<host>[A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])"
_PORT = r":[0-9]{1,5}"
_AUTHORITY = re.compile(rf"{_HOST}({_PORT})?")
_BASE_URL = re.compile(rf"https?://{_HOST}({_PORT})?(/[\w.~%/-]*)?", re.ASCII)
_EVERY_INTERFACE = ("0.0.0.0", "[::]")


@dataclass(frozen=True)
class Public:
    """Where a proxy exposes the HTTP port and the store's port, if the operator has said."""

    url: str | None = None
    grpc: str | None = None

    def check(self) -> None:
        if self.url and not _BASE_URL.fullmatch(self.url):
            raise StartupError(f"Cannot use --a2a-url {self.url!r}: give a URL such as https://example.com")
        if self.grpc and not re.fullmatch(_HOST + _PORT, self.grpc):
            raise StartupError(f"Cannot use --a2a-grpc {self.grpc!r}: give HOST:PORT")


@dataclass(frozen=True)
class Addresses:
    scheme: str
    # These two are the bound HOST:PORT. The second is None if A2A is not served over gRPC.
    http: str
    grpc: str | None
    public: Public

    def json_rpc_url(self, host_header: str, agent: str) -> str:
        base = self.public.url or f"{self.scheme}://{self._called(host_header)[0]}"
        return f"{base.rstrip('/')}/a2a/{quote(agent, safe='')}"

    def grpc_address(self, host_header: str) -> str | None:
        # Behind a proxy, nothing says that callers can reach the store's own port.
        if self.grpc is None or self.public.url or self.public.grpc:
            return self.grpc and self.public.grpc
        host, _, port = self.grpc.rpartition(":")
        if host in (*_EVERY_INTERFACE, self.http.rpartition(":")[0]):
            # The name that reached the HTTP port also reaches this one, and is the name in the certificate.
            host = self._called(host_header)[1]
        return f"{host}:{port}"

    def _called(self, host_header: str) -> tuple[str, str]:
        """The address that the caller used, and its host. A header that is no address is not repeated."""
        if named := _AUTHORITY.fullmatch(host_header):
            return host_header, named["host"]
        return self.http, self.http.rpartition(":")[0]
