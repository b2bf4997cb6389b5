"""A turn as a stream: the task, and then updates of its status and its answer."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing

from a2a.types import a2a_pb2 as a2a

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.errors import Unavailable
from noeta_server.web.a2a.methods.ids import read_again
from noeta_server.web.a2a.methods.status import answer_artifact, status_of, text_artifact
from noeta_server.web.a2a.methods.tasks import WATCH_CUT_SHORT, as_task, standing
from noeta_server.web.calls import Call
from noeta_server.web.offloading import on_thread_if_large

Update = a2a.Task | a2a.TaskStatusUpdateEvent | a2a.TaskArtifactUpdateEvent

# An answer to a descendant leaves no event in the turn's own log, so a turn that is held up is polled.
_FIRST_PAUSE_S = 0.05
_LONGEST_PAUSE_S = 2.0


async def stream_turn(
    call: Call, turn: pb.Turn, outcome: pb.Outcome, history_length: int | None, *, past_requests: bool
) -> AsyncGenerator[Update]:
    """Start from `outcome`. Without `past_requests`, the stream also ends when input is required."""
    last = pb.TURN_STATUS_DONE if past_requests else pb.TURN_STATUS_ASKING
    task = await as_task(call, turn, outcome, history_length)
    sent = _Sent(task)
    yield task
    del task  # An idle stream must not keep the history.
    watch = pb.WatchRequest(
        task_id=turn.task_id, message_id=turn.message_id, follow=pb.FOLLOW_EVENTS, live_text=True
    )
    pause = 0.0
    while outcome.turn_status < last:
        await asyncio.sleep(pause)
        pause = min(2 * pause or _FIRST_PAUSE_S, _LONGEST_PAUSE_S)
        if outcome.turn_status == pb.TURN_STATUS_ASKING:
            turn, outcome = await standing(call, await read_again(call, turn))
            if outcome.turn_status != pb.TURN_STATUS_ASKING:
                pause = _FIRST_PAUSE_S
        else:
            outcome = pb.Outcome()
            async with aclosing(call.follow(watch)) as responses:
                async for response in responses:
                    if response.HasField("outcome"):
                        outcome = response.outcome
                    elif not response.HasField("heartbeat"):
                        pause = _FIRST_PAUSE_S
                        watch.after_seq = max([watch.after_seq, *(each.seq for each in response.page.events)])
                        if not sent.is_working:
                            turn = await read_again(call, turn)
                        for update in sent.progress(turn, response):
                            yield update
                    del response
            if not outcome.turn_status:
                raise Unavailable(WATCH_CUT_SHORT)
            turn = await read_again(call, turn)
        for update in await on_thread_if_large(outcome.ByteSize(), list, sent.outcome(turn, outcome)):
            yield update


class _Sent:
    """What a stream's reader holds, and the updates that bring it up to date."""

    def __init__(self, task: a2a.Task) -> None:
        self._task_id, self._context_id = task.id, task.context_id
        self._status = task.status.state, task.status.message.message_id
        self._text = ""
        # The try of the model that `_text` came from, or the event of its whole reply.
        self._seq = 0

    @property
    def is_working(self) -> bool:
        return self._status == (a2a.TASK_STATE_WORKING, "")

    def progress(self, turn: pb.Turn, response: pb.WatchResponse) -> Iterator[Update]:
        yield from self._set_status(status_of(turn, pb.Outcome(turn_status=pb.TURN_STATUS_RUNNING)))
        live = response.live_text
        if live.text and not live.thinking and live.seq >= self._seq:
            held = self._text if live.seq == self._seq else ""
            # Text starts again when a watch is reopened. A gap is left for the whole reply to fill.
            if live.offset <= len(held) and (new := live.text[len(held) - live.offset :]):
                self._seq, self._text = live.seq, held + new
                yield self._chunk(text_artifact(new), append=bool(held))
        for recorded in reversed(response.page.events):
            whole = text_of(recorded.event.model_replied.response.message.content)
            if whole and recorded.seq > self._seq:
                kept, is_news = self._kept_of(whole), whole != self._text
                self._seq, self._text = recorded.seq, whole
                if is_news:
                    yield self._chunk(text_artifact(whole[kept:]), append=kept > 0)

    def outcome(self, turn: pb.Turn, outcome: pb.Outcome) -> Iterator[Update]:
        if outcome.turn_status >= pb.TURN_STATUS_DONE and (outcome.answer or self._text):
            kept = self._kept_of(outcome.answer)
            yield self._chunk(answer_artifact(outcome.answer, kept), append=kept > 0, last=True)
        yield from self._set_status(status_of(turn, outcome))

    def _kept_of(self, text: str) -> int:
        return len(self._text) if text.startswith(self._text) else 0

    def _set_status(self, status: a2a.TaskStatus) -> Iterator[Update]:
        if (now := (status.state, status.message.message_id)) != self._status:
            self._status = now
            yield a2a.TaskStatusUpdateEvent(task_id=self._task_id, context_id=self._context_id, status=status)

    def _chunk(self, artifact: a2a.Artifact, *, append: bool, last: bool = False) -> Update:
        return a2a.TaskArtifactUpdateEvent(
            task_id=self._task_id,
            context_id=self._context_id,
            artifact=artifact,
            append=append,
            last_chunk=last,
        )
