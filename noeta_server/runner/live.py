"""Sending replies to watchers while they are being written."""

import asyncio
import contextlib

from noeta_client import v1 as pb
from noeta_client.contract.text import clean
from noeta_client.errors import NoetaError
from noeta_server.runner.link import Link

# Text that arrives within this time shares one RPC; a reply that ends within it needs none.
_PACE_S = 0.025
_PIECE_CHARS = 64 * 1024


class LiveReply:
    """The text and the reasoning of one try."""

    __slots__ = ("_publisher", "pieces", "sent", "seq", "task_id")

    def __init__(self, publisher: "Publisher", task_id: str) -> None:
        self._publisher = publisher
        # The seq is that of the event that began the try, once that has committed.
        self.task_id, self.seq = task_id, 0
        self.pieces: tuple[list[str], list[str]] = ([], [])
        # For each of the two: how many pieces, and how many code points, have been published.
        self.sent = [(0, 0), (0, 0)]

    def write(self, text: str, *, thinking: bool = False) -> None:
        if not isinstance(text, str):
            raise TypeError(f"a reply is written as text, not {type(text).__name__}")
        self.pieces[thinking].append(text)
        self._publisher.add(self)

    def close(self) -> None:
        """What is still unsent need not be: the store takes it from the reply's event."""
        self._publisher.unsent.discard(self)

    def unsent(self) -> list[pb.LiveText]:
        texts = []
        for thinking in (True, False):
            count, offset = self.sent[thinking]
            text = clean("".join(self.pieces[thinking][count:]))
            self.sent[thinking] = len(self.pieces[thinking]), offset + len(text)
            for start in range(0, len(text), _PIECE_CHARS):
                piece = text[start : start + _PIECE_CHARS]
                texts.append(
                    pb.LiveText(
                        task_id=self.task_id,
                        seq=self.seq,
                        offset=offset + start,
                        text=piece,
                        thinking=thinking,
                    )
                )
        return texts


class Publisher:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._ready = asyncio.Event()
        self.unsent: set[LiveReply] = set()

    def add(self, reply: LiveReply) -> None:
        self.unsent.add(reply)
        self._ready.set()

    async def run(self) -> None:
        while True:
            await self._ready.wait()
            await asyncio.sleep(_PACE_S)
            self._ready.clear()
            replies, self.unsent = self.unsent, set()
            if texts := [text for reply in replies for text in reply.unsent()]:
                # Best effort: the reply's event carries the whole text.
                with contextlib.suppress(NoetaError):
                    await self._link.call(
                        self._link.claims.Publish, pb.PublishRequest(texts=texts), patience_s=1
                    )
