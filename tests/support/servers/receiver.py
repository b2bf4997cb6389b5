"""A webhook receiver on loopback."""

import asyncio
from contextlib import asynccontextmanager, suppress

from standardwebhooks import Webhook


class Receiver:
    """It answers with `status`, or never if that is None."""

    def __init__(self, status):
        self.status, self.extra_headers = status, ""
        self.posts = asyncio.Queue()

    async def handle(self, reader, writer):
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
            headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines[1:])}
            self.posts.put_nowait((headers, await reader.readexactly(int(headers["content-length"]))))
            if self.status is None:
                await reader.read()
            else:
                writer.write(
                    f"HTTP/1.1 {self.status} X\r\n{self.extra_headers}content-length: 0\r\n\r\n".encode()
                )
        writer.close()

    async def next(self, secret):
        """The next message, verified, with its `webhook-id` under "id"."""
        headers, body = await self.posts.get()
        return Webhook(secret).verify(body, headers) | {"id": headers["webhook-id"]}


@asynccontextmanager
async def receiving(status=204, port=0, tls=None):
    receiver = Receiver(status)
    server = await asyncio.start_server(receiver.handle, "127.0.0.1", port, ssl=tls)
    receiver.port = server.sockets[0].getsockname()[1]
    receiver.url = f"{'https' if tls else 'http'}://127.0.0.1:{receiver.port}/hook"
    try:
        yield receiver
    finally:
        server.close()
