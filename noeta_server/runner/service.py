"""RunnerService."""

import hmac
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any

from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_client.errors import BadToken
from noeta_server.runner.settings import RunnerSettings
from noeta_server.transport.serving import serve_grpc


@dataclass
class _Service:
    describe: Callable[[], pb.DescribeResponse]
    drain: Callable[[], None]

    async def Describe(self, request: pb.DescribeRequest, caller: object) -> pb.DescribeResponse:
        return self.describe()

    async def Drain(self, request: pb.DrainRequest, caller: object) -> pb.DrainResponse:
        self.drain()
        return pb.DrainResponse(claims=self.describe().claims)


def serve_runner(
    describe: Callable[[], pb.DescribeResponse],
    drain: Callable[[], None],
    settings: RunnerSettings,
    store: Target,
) -> AbstractAsyncContextManager[Any]:
    def authenticate(token: str) -> None:
        if not store.token or not hmac.compare_digest(token.encode(), store.token.encode()):
            raise BadToken("this runner takes only the token that it uses for its store")

    async def takes_work() -> bool:
        return not describe().draining

    services = [("noeta.v1.RunnerService", _Service(describe, drain))]
    return serve_grpc(
        settings.listen, services, authenticate, mesh=settings.mesh, tls=settings.tls, probe=takes_work
    )
