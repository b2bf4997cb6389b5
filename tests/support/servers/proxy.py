"""A loopback TCP proxy with a mesh's habits: it cuts idle or old connections, stalls and resets them."""

import asyncio
import socket
import struct
from collections import Counter
from contextlib import asynccontextmanager, contextmanager, suppress

DATA, SETTINGS, PING, GOAWAY = 0, 4, 6, 7
_FRAME_HEADER = 9
_TICKS = 20


class Proxy:
    """`seen` counts connections, cuts, and the server's HTTP/2 frames by type."""

    def __init__(self, upstream, idle_s, max_age_s):
        self._upstream = upstream.rsplit(":", 1)
        self._idle_s, self._max_age_s = idle_s, max_age_s
        self._callers = set()
        self._changed = asyncio.Event()
        self._flowing = asyncio.Event()
        self._flowing.set()
        self.relays = set()
        self.seen = Counter()
        # Set it to drop the server's next message and reset the connections.
        self.lose_next_reply = False

    def route_to(self, upstream):
        """Send new connections there. Those that are open stay where they are."""
        self._upstream = upstream.rsplit(":", 1)

    def reset(self):
        """End every connection with a TCP reset."""
        for caller in self._callers:
            if not caller.is_closing():
                linger = struct.pack("ii", 1, 0)
                caller.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
                caller.transport.abort()

    def cut(self):
        """Close every connection in the ordinary way, as its age would."""
        for caller in self._callers:
            caller.close()

    @contextmanager
    def stalled(self):
        """Hold back every byte in both directions, and deliver them all afterwards."""
        self._flowing.clear()
        try:
            yield
        finally:
            self._flowing.set()

    async def until(self, condition):
        while not condition(self.seen):
            self._changed.clear()
            await self._changed.wait()

    def _count(self, what):
        self.seen[what] += 1
        self._changed.set()

    def accept(self, reader, writer):
        self.relays.add(asyncio.create_task(self._relay(reader, writer)))

    async def _relay(self, from_caller, to_caller):
        self._callers.add(to_caller)
        self._count("connection")
        try:
            with suppress(ConnectionError):
                await self._join(from_caller, to_caller)
        finally:
            self._callers.remove(to_caller)
            to_caller.close()

    async def _join(self, from_caller, to_caller):
        from_server, to_server = await asyncio.open_connection(*self._upstream)
        busy = asyncio.Event()

        async def pump(read, writer):
            with suppress(ConnectionError, asyncio.IncompleteReadError):
                while data := await read():
                    await self._flowing.wait()
                    busy.set()
                    writer.write(data)
                    await writer.drain()

        pumps = [
            asyncio.create_task(pump(lambda: from_caller.read(65536), to_server)),
            asyncio.create_task(pump(lambda: self._frame(from_server), to_caller)),
        ]
        if self._idle_s:
            pumps.append(asyncio.create_task(self._cut_after(self._idle_s, busy)))
        if self._max_age_s:
            pumps.append(asyncio.create_task(self._cut_after(self._max_age_s, asyncio.Event())))
        try:
            await asyncio.wait(pumps, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for each in pumps:
                each.cancel()
            to_server.close()

    async def _cut_after(self, seconds, busy):
        """`busy` starts the time again. It is counted in ticks, which leaves out a stall of this process."""
        quiet = 0
        while quiet < _TICKS:
            busy.clear()
            await asyncio.sleep(seconds / _TICKS)
            quiet = 0 if busy.is_set() else quiet + 1
        self._count("cut")

    async def _frame(self, reader):
        frame = await read_frame(reader)
        if frame[3] == DATA and self.lose_next_reply:
            self.lose_next_reply = False
            self._count("lost")
            self.reset()
            raise ConnectionResetError
        self._count(frame[3])
        return frame


async def read_frame(reader):
    """One HTTP/2 frame. Its fourth byte is its type."""
    header = await reader.readexactly(_FRAME_HEADER)
    return header + await reader.readexactly(int.from_bytes(header[:3]))


@asynccontextmanager
async def open_proxy(upstream, *, idle_s=None, max_age_s=None):
    proxy = Proxy(upstream, idle_s, max_age_s)
    async with await asyncio.start_server(proxy.accept, "127.0.0.1", 0) as listener:
        proxy.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        try:
            yield proxy
        finally:
            for relay in proxy.relays:
                relay.cancel()
            await asyncio.gather(*proxy.relays, return_exceptions=True)
