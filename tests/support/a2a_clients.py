"""The official A2A client, set up as a user would set it up."""

from contextlib import asynccontextmanager

import grpc
import httpx2
from a2a.client import ClientCallContext, ClientCallInterceptor, ClientConfig, ClientFactory

TRANSPORTS = ["JSONRPC", "GRPC"]


class _Bearer(ClientCallInterceptor):
    def __init__(self, token):
        self._header = {"Authorization": f"Bearer {token}"}

    async def before(self, args):
        args.context = args.context or ClientCallContext()
        args.context.service_parameters = self._header | (args.context.service_parameters or {})

    async def after(self, args):
        pass


@asynccontextmanager
async def official_client(url, token, transport, **config):
    """A client for the agent at `url`, which finds the transport's address in the agent's card."""
    headers = {"Authorization": f"Bearer {token}"}
    async with httpx2.AsyncClient(headers=headers, trust_env=False, timeout=60) as http:
        settings = ClientConfig(
            httpx_client=http,
            grpc_channel_factory=lambda address: grpc.aio.insecure_channel(
                address, [("grpc.enable_http_proxy", 0)]
            ),
            supported_protocol_bindings=[transport],
            **config,
        )
        async with await ClientFactory(settings).create_from_url(
            url, interceptors=[_Bearer(token)]
        ) as client:
            yield client
