"""Live text on its way from runners to watchers. It is never stored."""

import random
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server.store.live_text import SharedText

_BACKLOG_BYTES = MIB // 4


class Backlog:
    """The live text that one watcher has yet to be sent.

    If the watcher falls behind, the oldest is dropped.
    """

    def __init__(self, wake: Callable[[], object]) -> None:
        self._wake = wake
        self._pieces: deque[tuple[pb.LiveText, int]] = deque()
        self._bytes = 0
        # For the text and for the thinking: the seq of the newest try, and how much of it has been added.
        self._ends = [(0, 0), (0, 0)]

    def add(self, piece: pb.LiveText, size: int) -> None:
        """A runner sends a reply again from its start whenever a watcher joins, so repeats are left out.

        So is a piece that would leave a gap: the runner's next sending, or the reply's event, has it too.
        """
        seq, end = self._ends[piece.thinking]
        if piece.seq > seq:
            end = 0
        if piece.seq < seq or not piece.offset <= end < piece.offset + len(piece.text):
            return
        if piece.offset < end:
            piece = _copy(piece, piece.text[end - piece.offset :])
            piece.offset, size = end, piece.ByteSize()
        self._ends[piece.thinking] = piece.seq, piece.offset + len(piece.text)
        self._pieces.append((piece, size))
        self._bytes += size
        while self._bytes > _BACKLOG_BYTES:
            self._bytes -= self._pieces.popleft()[1]
        self._wake()

    def take(self, through_seq: int) -> list[pb.LiveText]:
        """Take the text of the model calls that began by this seq, with neighbouring pieces joined."""
        runs: list[list[pb.LiveText]] = []
        while self._pieces and self._pieces[0][0].seq <= through_seq:
            piece, size = self._pieces.popleft()
            self._bytes -= size
            if runs and _continues(runs[-1][-1], piece):
                runs[-1].append(piece)
            else:
                runs.append([piece])
        return [_copy(run[0], "".join([each.text for each in run])) if run[1:] else run[0] for run in runs]


class LiveFeed:
    """One watcher's live text. It goes out after the event that began its try, and before the whole reply.

    A runner sends text in batches, so a reply's event usually overtakes its last pieces. Those are taken
    from the event.
    """

    def __init__(self, task_id: str, backlog: Backlog, live_after: int | None) -> None:
        self._task_id, self._backlog = task_id, backlog
        # Replies up to this seq were complete before the watch began. None until the log has been read.
        self._live_after = live_after
        self._replied_seq = self._try_seq = 0
        # The newest piece sent of the reply's text, and of its thinking.
        self._newest: dict[bool, pb.LiveText] = {}

    def take(self, through_seq: int) -> list[pb.LiveText]:
        texts = [text for text in self._backlog.take(through_seq) if text.seq > self._replied_seq]
        self._newest.update((text.thinking, text) for text in texts)
        return texts

    def around(self, page: pb.EventPage, log_end: int) -> Iterator[pb.EventPage | pb.LiveText]:
        """Yield the page, split wherever the end of a reply's text must go ahead of the reply's event."""
        if self._live_after is None:
            self._live_after = log_end
        events, start = page.events, 0
        for index, recorded in enumerate(events):
            event = recorded.event
            if event.HasField("model_called") or event.extension_recorded.core.HasField("retry"):
                self._try_seq = recorded.seq
            elif event.HasField("model_replied"):
                if recorded.seq > self._live_after and (rest := list(self._rest_of(recorded))):
                    if start < index:
                        yield pb.EventPage(events=events[start:index])
                    yield from rest
                    start = index
                self._replied_seq, self._newest = recorded.seq, {}
        if events:
            yield pb.EventPage(events=events[start:]) if start else page

    def _rest_of(self, reply: pb.Recorded) -> Iterator[pb.LiveText]:
        blocks = reply.event.model_replied.response.message.content
        for thinking in (True, False):
            whole = "".join([block.thinking.text if thinking else block.text for block in blocks])
            sent = self._newest.get(thinking)
            if sent is None or sent.seq < self._try_seq:
                sent = pb.LiveText(
                    task_id=self._task_id, seq=self._try_seq or reply.seq - 1, thinking=thinking
                )
            end = sent.offset + len(sent.text)
            # A model need not stream the same text as it returns.
            if len(whole) > end and whole.startswith(sent.text, sent.offset):
                rest = _copy(sent, whole[end:])
                rest.offset = end
                yield rest


class LiveHub:
    def __init__(self) -> None:
        self._watchers: dict[tuple[str, str], set[Backlog]] = {}
        # For each watched task, a number that is drawn anew whenever a watcher joins.
        self._audiences: dict[tuple[str, str], int] = {}
        # For each namespace, the number that was drawn last.
        self._newest_audience: dict[str, int] = {}
        # This is set when watchers may be connected to other stores.
        self.shared: SharedText | None = None

    def watched(self) -> Mapping[tuple[str, str], int]:
        return self._audiences

    async def pass_on(self, namespace: str, request: pb.PublishRequest) -> pb.PublishResponse:
        """Send a runner's text to its watchers on every store, and return the audiences it asks about."""
        here, elsewhere = self._audiences, await self.shared.watched_elsewhere() if self.shared else {}
        # Nothing is awaited between reading the audiences and delivering here, so no watcher joins unseen.
        names = [(namespace, task_id) for task_id in request.writing]
        audiences = [here.get(name, 0) + elsewhere.get(name, 0) for name in names]
        joins = self._newest_audience.get(namespace, 0)
        joins += sum([audience for name, audience in elsewhere.items() if name[0] == namespace])
        for piece in request.texts:
            self.publish(namespace, piece)
        if self.shared and elsewhere:
            wanted = [piece for piece in request.texts if (namespace, piece.task_id) in elsewhere]
            await self.shared.share(namespace, wanted)
        return pb.PublishResponse(audiences=audiences, joins=joins % 2**64)

    def publish(self, namespace: str, piece: pb.LiveText) -> None:
        if backlogs := self._watchers.get((namespace, piece.task_id)):
            # The piece is copied, because a reference to part of a request would keep the whole request in
            # memory.
            own = _copy(piece, piece.text)
            size = own.ByteSize()
            for backlog in backlogs:
                backlog.add(own, size)

    @contextmanager
    def subscribe(self, namespace: str, task_id: str, backlog: Backlog) -> Iterator[None]:
        key = namespace, task_id
        backlogs = self._watchers.setdefault(key, set())
        backlogs.add(backlog)
        self._audiences[key] = self._newest_audience[namespace] = random.getrandbits(48) + 1
        try:
            yield
        finally:
            backlogs.remove(backlog)
            if not backlogs:
                del self._watchers[key], self._audiences[key]


def _continues(before: pb.LiveText, piece: pb.LiveText) -> bool:
    same_try = (piece.seq, piece.thinking) == (before.seq, before.thinking)
    return same_try and piece.offset == before.offset + len(before.text)


def _copy(piece: pb.LiveText, text: str) -> pb.LiveText:
    return pb.LiveText(
        task_id=piece.task_id, seq=piece.seq, offset=piece.offset, text=text, thinking=piece.thinking
    )
