"""Sending replies to watchers while they are being written."""

import asyncio
import contextlib
from collections.abc import Iterator

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_client.contract.text import clean, clip
from noeta_client.errors import NoetaError
from noeta_server.runner.link import Link

# Text that arrives within this time shares one RPC; a reply that ends within it needs none.
_PACE_S = 0.025
# Each piece costs the store a message to its watcher, so many replies at once are sent in larger pieces.
_PACE_PER_PIECE_S = 0.0008
_SLOWEST_PACE_S = 0.2
# Among this many replies, one is always just starting, which would keep up the fastest pace for nobody.
_CROWD, _CROWDED_PACE_S = 128, 0.1
# With no text to send, the store is asked this often whether a watcher has joined.
_ASK_S = 0.2
_PIECE_CHARS = 64 * 1024
_REQUEST_CHARS = 512 * 1024


class LiveReply:
    """The text and the reasoning of one try."""

    __slots__ = ("_publisher", "audience", "pieces", "sent", "seq", "task_id")

    def __init__(self, publisher: "Publisher", task_id: str) -> None:
        self._publisher = publisher
        # The seq is that of the event that began the try, once that has committed.
        self.task_id, self.seq = task_id, 0
        self.pieces: tuple[list[str], list[str]] = ([], [])
        # For each of the two: how many pieces, and how many code points, have been published.
        self.sent = [(0, 0), (0, 0)]
        # What the store last said of the watchers: 0 if there are none, and None until it has been asked.
        self.audience: int | None = None

    def write(self, text: str, *, thinking: bool = False) -> None:
        if not isinstance(text, str):
            raise TypeError(f"a reply is written as text, not {type(text).__name__}")
        self.pieces[thinking].append(text)
        if self.audience != 0:
            self._publisher.add(self)

    def close(self) -> None:
        """What is still unsent need not be: the store takes it from the reply's event."""
        self.audience = 0
        self._publisher.remove(self)

    def so_far(self) -> pb.TurnStopped:
        # At four bytes a character, the two together still fit one event.
        text, thinking = (clip(clean("".join(pieces)), ITEM_BYTES // 8) for pieces in self.pieces)
        return pb.TurnStopped(partial=text, thinking=thinking)

    def start_again(self) -> None:
        self.sent = [(0, 0), (0, 0)]
        self._publisher.add(self)

    def unsent(self) -> list[pb.LiveText]:
        texts = []
        for thinking in (True, False):
            count, offset = self.sent[thinking]
            if count == len(self.pieces[thinking]):
                continue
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
    """Sends the start of every reply, and the rest only while the store says that someone watches."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._ready = asyncio.Event()
        self._writing: set[LiveReply] = set()
        self._unsent: set[LiveReply] = set()
        # The store's last `joins`, and whether a watcher may have joined since every reply was asked about.
        self._joins, self._may_have_joined = 0, False

    def add(self, reply: LiveReply) -> None:
        if reply not in self._unsent:
            self._writing.add(reply)
            self._unsent.add(reply)
            self._ready.set()

    def remove(self, reply: LiveReply) -> None:
        self._writing.discard(reply)
        self._unsent.discard(reply)

    async def run(self) -> None:
        clock, asked_all_at = asyncio.get_running_loop().time, 0.0
        while True:
            with contextlib.suppress(TimeoutError):
                ask_in_s = asked_all_at + _ASK_S - clock() if self._may_have_joined else _ASK_S
                async with asyncio.timeout(ask_in_s if self._writing else None):
                    await self._ready.wait()
            await asyncio.sleep(_PACE_S)
            self._ready.clear()
            began, replies, self._unsent = clock(), list(self._unsent), set()
            texts = [text for reply in replies for text in reply.unsent()]
            if self._may_have_joined and began > asked_all_at + _ASK_S:
                asked_all_at, replies, self._may_have_joined = began, list(self._writing), False
            if self._writing:
                await self._publish(texts, replies)
            pace_s = min(len(texts) * _PACE_PER_PIECE_S, _SLOWEST_PACE_S)
            if len(self._writing) > _CROWD:
                pace_s = max(pace_s, _CROWDED_PACE_S)
            await asyncio.sleep(max(began + pace_s - _PACE_S - clock(), 0))

    async def _publish(self, texts: list[pb.LiveText], asked: list[LiveReply]) -> None:
        first, *others = _requests(texts)
        first.writing.extend([reply.task_id for reply in asked])
        try:
            response = await self._send(first)
            for request in others:
                await self._send(request)
        except NoetaError:
            # The text may be lost, so it is sent again once the store answers. Nothing waits for that,
            # because the reply's event carries the whole text.
            for reply in asked:
                reply.audience = 0
            self._may_have_joined = True
            return
        if response.joins != self._joins:
            self._joins, self._may_have_joined = response.joins, True
        # A store of an earlier release gives no audiences, so it goes on being sent everything.
        for reply, audience in zip(asked, response.audiences, strict=False):
            if audience != reply.audience and reply in self._writing:
                joined, reply.audience = audience and reply.audience is not None, audience
                if joined:
                    reply.start_again()
                elif not audience:
                    self._unsent.discard(reply)

    async def _send(self, request: pb.PublishRequest) -> pb.PublishResponse:
        return await self._link.call(self._link.claims.Publish, request, patience_s=1)


def _requests(texts: list[pb.LiveText]) -> Iterator[pb.PublishRequest]:
    """At least one request, and as many as keep each under the limit on a message."""
    start = chars = 0
    for index, text in enumerate(texts):
        if chars > _REQUEST_CHARS:
            yield pb.PublishRequest(texts=texts[start:index])
            start, chars = index, 0
        chars += len(text.text)
    yield pb.PublishRequest(texts=texts[start:])
