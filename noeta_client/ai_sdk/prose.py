"""The text or the reasoning of one model reply, which may take several tries to write."""

from typing import Literal

from noeta_client import v1 as pb
from noeta_client.ai_sdk.wire import Chunk


class Prose:
    """The protocol cannot take text back. So a new try goes on in the same part while it repeats what is
    shown, and if it differs, that part is marked as discarded and another begins.
    """

    def __init__(self, kind: Literal["text", "reasoning"]) -> None:
        self._kind = kind
        self._parts = 0
        self._shown = ""
        # The seq that began the newest try, and how much of that try has arrived.
        self._try_seq = self._arrived = 0

    def add(self, piece: pb.LiveText) -> list[Chunk]:
        if piece.seq > self._try_seq:
            self._try_seq, self._arrived = piece.seq, 0
        at = self._arrived
        # After a gap, the reply's event supplies the rest.
        if piece.seq < self._try_seq or not piece.offset <= at < piece.offset + len(piece.text):
            return []
        text = piece.text[at - piece.offset :]
        self._arrived += len(text)
        repeated = self._shown[at : self._arrived]
        if text.startswith(repeated):
            return self._write(text[len(repeated) :])
        whole = self._shown[:at] + text
        return self._end(discarded=True) + self._write(whole)

    def settle(self, whole: str) -> list[Chunk]:
        """End the part, now that the log says what it really holds."""
        chunks = [] if whole.startswith(self._shown) else self._end(discarded=True)
        return chunks + self._write(whole[len(self._shown) :]) + self._end()

    def _write(self, text: str) -> list[Chunk]:
        if not text:
            return []
        start = [] if self._shown else [self._chunk("start")]
        self._shown += text
        return [*start, self._chunk("delta") | {"delta": text}]

    def _end(self, *, discarded: bool = False) -> list[Chunk]:
        if not self._shown:
            return []
        chunk = self._chunk("end")
        self._shown, self._parts = "", self._parts + 1
        return [chunk | {"providerMetadata": {"noeta": {"discarded": True}}} if discarded else chunk]

    def _chunk(self, what: str) -> Chunk:
        return {"type": f"{self._kind}-{what}", "id": f"{self._kind}-{self._parts}"}
