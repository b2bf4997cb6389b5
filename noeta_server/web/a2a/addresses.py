"""The addresses that an agent's card gives its callers."""

import re
from dataclasses import dataclass
from urllib.parse import quote

from noeta_server.startup import StartupError

_HOST = r"([A-Za-z0-9_.-]{1,253}|\[[0-9A-Fa-f:.]{2,45}\])"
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
        base = self.public.url or f"{self.scheme}://{self._called(host_header)}"
        return f"{base.rstrip('/')}/a2a/{quote(agent, safe='')}"

    def grpc_address(self, host_header: str) -> str | None:
        if self.grpc is None or self.public.grpc:
            return self.grpc and self.public.grpc
        called, _, called_port = self._called(host_header).rpartition(":")
        http_host, _, http_port = self.http.rpartition(":")
        if self.public.url or called_port != http_port:
            # The caller came through a proxy, and nothing says that it can reach the store's own port.
            return None
        host, _, port = self.grpc.rpartition(":")
        # The name that reached the HTTP port is also the name in the certificate, so it is used if it can be.
        return f"{called if host in (*_EVERY_INTERFACE, http_host) else host}:{port}"

    def _called(self, host_header: str) -> str:
        """The address that the caller used. A header that is no address is not repeated."""
        return host_header if _AUTHORITY.fullmatch(host_header) else self.http
