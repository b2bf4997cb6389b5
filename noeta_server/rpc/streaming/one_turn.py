"""Following the turn of one named message."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from noeta_client import v1 as pb
from noeta_client.contract.own_reply import TURN_STATUS_AT_END, named_outcome, without_result
from noeta_server.rpc.streaming.cursor import Following
from noeta_server.store import WHOLE_TASK, Caller, Store


async def watch_turn(
    store: Store, following: Following, request: pb.WatchRequest, caller: Caller
) -> AsyncGenerator[pb.WatchResponse]:
    turn, task = await store.locate_turn(caller, request.task_id, request.message_id)
    shows_events = request.follow != pb.FOLLOW_OUTCOME
    if (
        turn.status == pb.TURN_STATUS_STOPPED
        and not turn.first_seq
        and task.status != pb.TASK_STATUS_CANCELLED
    ):
        yield pb.WatchResponse(outcome=_withdrawn(turn))
        return
    view = _View(turn, request.after_seq if shows_events else None)
    inner = pb.WatchRequest(
        task_id=turn.task_id,
        after_seq=view.start(task.last_seq),
        follow=pb.FOLLOW_EVENTS if request.follow else pb.FOLLOW_UNSPECIFIED,
        live_text=request.live_text and shows_events,
    )
    if turn.first_seq == WHOLE_TASK and not shows_events:
        inner.follow = pb.FOLLOW_OUTCOME
    # The first message of a watch is due at once, and the turn may have nothing to show yet.
    yield pb.WatchResponse(heartbeat=pb.Heartbeat())
    async with aclosing(
        following.stream(pb.WatchResponse, inner, caller, steady_heartbeats=True)
    ) as responses:
        async for response in responses:
            for picked in view.pick(response):
                yield picked
            if view.is_closed:
                return
            del response  # An idle stream must not keep its last page.
    # The task has ended, and the run may go on in a successor.
    last = pb.WatchRequest(task_id=turn.task_id, follow=pb.FOLLOW_OUTCOME)
    async with aclosing(following.stream(pb.WatchResponse, last, caller)) as responses:
        async for response in responses:
            for picked in view.pick(response):
                yield picked


def _withdrawn(turn: pb.Turn) -> pb.Outcome:
    return pb.Outcome(task_id=turn.task_id, status=pb.TASK_STATUS_WAITING, turn_status=pb.TURN_STATUS_STOPPED)


class _View:
    """Picks one turn's updates out of its task's."""

    def __init__(self, turn: pb.Turn, shown_after: int | None) -> None:
        self._turn = turn
        # None if the watcher wants no events.
        self._shown_after = shown_after
        self.is_closed = False

    def start(self, log_end: int) -> int:
        """The seq after which to read the log. The turn's closing event is always read."""
        turn = self._turn
        if not turn.first_seq:
            return log_end
        wanted = log_end if self._shown_after is None else max(self._shown_after, turn.first_seq - 1)
        return min(wanted, turn.last_seq - 1 if turn.last_seq else log_end)

    def pick(self, response: pb.WatchResponse) -> list[pb.WatchResponse]:
        kind, first = response.WhichOneof("update"), self._turn.first_seq
        if kind == "page":
            return self._read(response.page)
        if kind == "outcome":
            return (
                [] if response.outcome.continued_as and first == WHOLE_TASK else self._held(response.outcome)
            )
        return [response] if kind == "heartbeat" or 0 < first <= response.live_text.seq else []

    def _read(self, page: pb.EventPage) -> list[pb.WatchResponse]:
        turn, shown, outcome = self._turn, pb.EventPage(), None
        for recorded in page.events:
            event = recorded.event
            closes = event.waiting.reply_to == turn.inbox_seq and turn.first_seq != WHOLE_TASK
            if not turn.first_seq:
                if any(item.body.withdraw.inbox_seq == turn.inbox_seq for item in event.input_taken.items):
                    outcome = _withdrawn(turn)
                    break
                if not (closes or event.extension_recorded.core.turn_opened.reply_to == turn.inbox_seq):
                    continue
                turn.first_seq = recorded.seq
            if self._shown_after is not None and recorded.seq > self._shown_after:
                shown.events.append(recorded)
            if closes:
                outcome = named_outcome(turn.task_id, recorded)
                break
        self.is_closed = outcome is not None
        picked = [pb.WatchResponse(page=shown)] if shown.events else []
        return [*picked, pb.WatchResponse(outcome=outcome)] if outcome else picked

    def _held(self, of_task: pb.Outcome) -> list[pb.WatchResponse]:
        """The task has ended, or cannot go on without a person, before the turn has closed."""
        status = TURN_STATUS_AT_END.get(of_task.status)
        response = pb.WatchResponse(outcome=of_task if status else without_result(of_task))
        if not status and self._turn.first_seq:
            status = pb.TURN_STATUS_ASKING if of_task.pending else pb.TURN_STATUS_RUNNING
        response.outcome.turn_status, self.is_closed = status or pb.TURN_STATUS_QUEUED, True
        return [response]
