"""A runner's busiest calls, claims and appends, as messages on streams that stay open."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable
from typing import Any

import grpc

from noeta_client import v1 as pb
from noeta_server.runner.link import Link

# A proxy may say nothing when the store behind a stream dies. Both calls are safe to send again.
_PATIENCE_S = 2.0
_REST_S = 30.0


class Exchange:
    """One request at a time: on a stream while that works, and as plain calls after it has broken."""

    def __init__(self, link: Link, stream: Callable[..., Any]) -> None:
        self._link, self._stream = link, stream
        self._call: Any = None
        self._broke_at = -math.inf

    async def append(self, request: Any) -> pb.AppendResponse:
        """`request` is a packed AppendStreamRequest."""
        response: pb.AppendStreamResponse | None = await self._streamed(request, _PATIENCE_S)
        if response is not None:
            return response.append
        plain = pb.AppendRequest.FromString(request.append.SerializeToString())
        return await self._link.call(self._link.claims.Append, plain)

    async def claim(self, request: pb.ClaimRequest) -> pb.ClaimResponse:
        response: pb.ClaimStreamResponse | None = await self._streamed(
            pb.ClaimStreamRequest(claim=request), request.wait_seconds + _PATIENCE_S
        )
        if response is not None:
            return response.claim
        return await self._link.call(self._link.claims.Claim, request)

    async def _streamed(self, request: object, patience_s: float) -> Any:
        """None if the request is to be sent as a plain call."""
        if self._call is None:
            if time.monotonic() - self._broke_at < _REST_S:
                return None
            self._call = self._stream(metadata=self._link.target.metadata)
        with contextlib.suppress(grpc.RpcError, asyncio.InvalidStateError, TimeoutError):
            async with asyncio.timeout(patience_s):
                await self._call.write(request)
                if (response := await self._call.read()) is not grpc.aio.EOF:
                    return response
        self.close()
        self._broke_at = time.monotonic()
        return None

    def close(self) -> None:
        if self._call is not None:
            self._call.cancel()
            self._call = None
