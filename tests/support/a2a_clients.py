"""The official A2A client, set up as a user would set it up, and a bare caller that shows every refusal."""

import json
from contextlib import aclosing, asynccontextmanager

import grpc
import httpx2
from a2a.client import ClientCallContext, ClientCallInterceptor, ClientConfig, ClientFactory
from a2a.types import a2a_pb2, a2a_pb2_grpc
from google.protobuf import json_format, message_factory
from google.rpc import error_details_pb2
from grpc_status import rpc_status

TRANSPORTS = ["JSONRPC", "GRPC"]
METHODS = a2a_pb2.DESCRIPTOR.services_by_name["A2AService"].methods_by_name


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


def saying(text, message_id="m1"):
    """The params of a send."""
    return {"message": {"messageId": message_id, "role": "ROLE_USER", "parts": [{"text": text}]}}


class Refused(Exception):
    """`status` is the HTTP status, or the name of the gRPC code."""

    def __init__(self, status, reason, message):
        super().__init__(message)
        self.status, self.reason = status, reason


class _RawCaller:
    def __init__(self, exchange, token):
        self._exchange, self._token = exchange, token

    def stream(self, agent, method, params=None, *, token=None, version="1.0", **headers):
        """Each result as JSON. An empty `token` or `version` is left out."""
        token = self._token if token is None else token
        headers |= {"authorization": token and f"Bearer {token}", "a2a-version": version}
        return aclosing(self._exchange(agent, method, params or {}, {k: v for k, v in headers.items() if v}))

    async def call(self, *arguments, **options):
        """The last result."""
        async with self.stream(*arguments, **options) as results:
            return [each async for each in results][-1]

    async def refusal(self, *arguments, **options):
        try:
            result = await self.call(*arguments, **options)
        except Refused as refused:
            return refused
        raise AssertionError(f"{arguments[1]} was answered with {result}")


@asynccontextmanager
async def raw_caller(transport, url, address, token):
    async def over_http(agent, method, params, headers):
        body = {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}
        async with http.stream("POST", f"/a2a/{agent}", json=body, headers=headers) as response:
            async for line in response.aiter_lines():
                if line.startswith(("{", "data: ")):
                    reply = json.loads(line.removeprefix("data: "))
                    if error := reply.get("error"):
                        raise Refused(response.status_code, error["data"][0]["reason"], error["message"])
                    assert reply["id"] == 7
                    yield reply["result"]

    async def over_grpc(agent, method, params, headers):
        request = message_factory.GetMessageClass(METHODS[method].input_type)(tenant=agent)
        start = getattr(a2a_pb2_grpc.A2AServiceStub(channel), method)
        rpc = start(json_format.ParseDict(params, request), metadata=tuple(headers.items()))
        try:
            if METHODS[method].server_streaming:
                async for response in rpc:
                    yield json_format.MessageToDict(response)
            else:
                yield json_format.MessageToDict(await rpc)
        except grpc.aio.AioRpcError as error:
            info = error_details_pb2.ErrorInfo()
            if status := await rpc_status.aio.from_call(rpc):
                status.details[0].Unpack(info)
            raise Refused(error.code().name, info.reason, error.details()) from None
        finally:
            rpc.cancel()

    async with (
        httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as http,
        grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel,
    ):
        yield _RawCaller(over_grpc if transport == "GRPC" else over_http, token)
