"""Reading many streamed responses at little cost.

Waking a process for each piece of a reply costs more than decoding the piece. So with many streams open,
each socket's low-water mark is raised after a read, and one timer lowers them all. Pieces gather in the
kernel meanwhile. Pausing the transport would not do: under TLS it goes on reading, and it loses what it
holds if the server hangs up.
"""

import asyncio
import platform
import re
import socket
from collections.abc import AsyncGenerator
from contextlib import aclosing, suppress
from typing import Any
from weakref import WeakKeyDictionary

# Only Linux, since 4.18, is known to report waiting bytes as soon as the mark is lowered.
_RELEASE = tuple(map(int, re.findall(r"\d+", platform.release())[:2]))
AVAILABLE = platform.system() == "Linux" and _RELEASE >= (4, 18)
# With fewer streams than this, every piece is read as it comes.
FEW_STREAMS = 32
# Pieces gather for this long for each open stream, up to the longest wait.
_WAIT_PER_STREAM_S = 0.0004
_LONGEST_WAIT_S = 0.1
# This many bytes are read at once, without waiting for the timer. So is the closing of a connection.
_MARK_BYTES = 16 * 1024
_CARRIER = "aiohttp_response"


class _Pacer:
    """The timer that one event loop's streams share."""

    def __init__(self) -> None:
        self.streams = 0
        self._held: set[socket.socket] = set()
        self._timer_set = False

    def hold(self, sock: socket.socket) -> None:
        if not self._timer_set:
            wait_s, self._timer_set = min(self.streams * _WAIT_PER_STREAM_S, _LONGEST_WAIT_S), True
            asyncio.get_running_loop().call_later(wait_s, self._release_all)
        self._held.add(sock)
        _set_mark(sock, _MARK_BYTES)

    def release(self, sock: socket.socket) -> None:
        if sock in self._held:
            self._held.remove(sock)
            _set_mark(sock, 1)

    def _release_all(self) -> None:
        held, self._held, self._timer_set = self._held, set(), False
        for sock in held:
            _set_mark(sock, 1)


_pacers: WeakKeyDictionary[asyncio.AbstractEventLoop, _Pacer] = WeakKeyDictionary()


def _set_mark(sock: socket.socket, size: int) -> None:
    # The connection may have been closed since it was held.
    with suppress(OSError):
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, size)


async def allow_pacing(response: Any) -> None:
    """The response hook of an httpx client that runs on aiohttp."""
    # Neither httpx nor the SDKs have a public way to the response underneath.
    response.extensions[_CARRIER] = response.stream._stream._aiohttp_response


def body_chunks(response: Any, *, may_be_rewritten: bool) -> AsyncGenerator[bytes, None]:
    """The body of an httpx response, paced if its client has the hook above.

    A user's client may have middleware that rewrites the body.
    """
    chunks: AsyncGenerator[bytes, None]
    carrier = response.extensions.get(_CARRIER)
    if carrier is None or may_be_rewritten or "content-encoding" in response.headers:
        chunks = response.aiter_bytes()
    else:
        # A body that is read just as it was sent needs none of httpx's layers.
        chunks = _raw(carrier.content)
    return _paced(chunks, carrier) if carrier is not None and AVAILABLE else chunks


async def _raw(reader: Any) -> AsyncGenerator[bytes, None]:
    while chunk := await reader.readany():
        yield chunk


async def _paced(chunks: AsyncGenerator[bytes, None], carrier: Any) -> AsyncGenerator[bytes, None]:
    pacer, sock = _pacers.setdefault(asyncio.get_running_loop(), _Pacer()), None
    pacer.streams += 1
    try:
        async with aclosing(chunks):
            async for chunk in chunks:
                yield chunk
                # At the body's end the response gives up its connection, which another call may be using.
                transport = (
                    pacer.streams >= FEW_STREAMS and carrier.connection and carrier.connection.transport
                )
                if transport and not transport.is_closing():
                    # The transport's own socket object would be made anew for every use.
                    sock = sock or socket.socket(fileno=transport.get_extra_info("socket").fileno())
                    pacer.hold(sock)
    finally:
        pacer.streams -= 1
        if sock:
            pacer.release(sock)
            sock.detach()
