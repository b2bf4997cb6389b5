"""A gRPC server that only streams a file's pages: the floor under reading a log."""

import pickle
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import grpc
import uvloop

METHOD = "/bare.Bare/Stream"


async def serve(address: str, pages: list[bytes]) -> None:
    async def stream(request: bytes, context: object) -> AsyncIterator[bytes]:
        for page in pages:
            yield page

    handlers = {"Stream": grpc.unary_stream_rpc_method_handler(stream)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("bare.Bare", handlers)])
    server.add_insecure_port(address)
    await server.start()
    await server.wait_for_termination()


if __name__ == "__main__":
    uvloop.run(serve(sys.argv[1], pickle.loads(Path(sys.argv[2]).read_bytes())))
