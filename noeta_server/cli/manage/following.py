"""Follows one task to each outcome, asking for approvals and answers on the way when there is a terminal."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from noeta_client import Outcome, SyncClient
from noeta_client import v1 as pb
from noeta_client.contract.own_reply import Reply
from noeta_client.errors import AlreadyAnswered, NoetaError, RequestClosed, TaskEnded, Unavailable
from noeta_client.operations.blocks import blocked_finding
from noeta_server.cli.manage.asking import ask
from noeta_server.cli.output.findings import describe, warn_if_no_runner
from noeta_server.cli.output.terminal import note, readable_json, report_error, write_json
from noeta_server.cli.output.transcript import Transcript


class Follower:
    def __init__(self, client: SyncClient, task_id: str, *, after: int = 0, as_json: bool = False) -> None:
        self._client = client
        self._task_id = task_id
        self._as_json = as_json
        self._transcript = Transcript(after)
        self._stop: Callable[[], object] | None = None
        self._reply: Reply | None = None

    def keep_to_reply(self, accepted: pb.Accepted) -> None:
        """Show only the turn of this message, which was sent with `own_turn`, and stop at that turn's end."""
        self._reply = Reply()
        self._reply.pick({"accepted": accepted})

    def until_outcome(self, stop: Callable[[], object] | None = None) -> Outcome:
        """Follow the task to its outcome.

        With `stop`, the first Ctrl-C calls that, and only the second exits.
        """
        self._stop = stop
        while True:
            with (
                self._stop_on_interrupt() as interrupts,
                warn_if_no_runner(self._client, self._task_id, self._transcript.interject),
            ):
                outcome = self._follow()
            # The run may have gone on in a successor, whose log the transcript now counts in.
            self._task_id = outcome.task_id
            if not interrupts and not (
                outcome.pending and sys.stdin.isatty() and self._settle(outcome.pending[0])
            ):
                break
        self._conclude(outcome)
        return outcome

    @contextmanager
    def _stop_on_interrupt(self) -> Iterator[list[threading.Thread]]:
        """Have Ctrl-C stop the turn from another thread.

        A KeyboardInterrupt could arrive while gRPC holds a lock, and the call that stops the turn would hang.
        """
        interrupts: list[threading.Thread] = []

        def on_interrupt(*_: object) -> None:
            signal.signal(signal.SIGINT, before)
            interrupts.append(threading.Thread(target=self._stop_once, daemon=True))
            interrupts[0].start()

        before = signal.getsignal(signal.SIGINT)
        if self._stop and before is signal.default_int_handler:
            signal.signal(signal.SIGINT, on_interrupt)
        try:
            yield interrupts
        finally:
            signal.signal(signal.SIGINT, before)
        for thread in interrupts:
            thread.join()

    def _stop_once(self) -> None:
        stop, self._stop = self._stop, None
        try:
            if stop:
                stop()
        except NoetaError as error:
            report_error(str(error))

    def _follow(self) -> Outcome:
        if self._as_json and self._reply is None:
            return self._client.wait(self._task_id)
        updates = self._client.follow(self._task_id, after=self._transcript.seq, live_text=not self._as_json)
        for update in updates:
            if self._reply is not None:
                if outcome := self._take_own(self._reply, update):
                    return outcome
            elif isinstance(update, Outcome):
                return update
            else:
                self._transcript.show(update)
        raise Unavailable("the store closed the stream before the outcome; run the command again")

    def _take_own(self, reply: Reply, update: pb.Recorded | pb.LiveText | Outcome) -> Outcome | None:
        """Show the update unless it is from another caller's turn. Returns the outcome once there is one."""
        if isinstance(update, pb.LiveText):
            # The transcript shows live text only for a model call that it has been given.
            self._transcript.show(update)
            return None
        if isinstance(update, Outcome):
            picked = reply.pick({"outcome": update.to_message()})
        else:
            event = update.event
            picked = reply.pick({"page": pb.EventPage(events=[update])})
            # A workflow has no turns, so its notices and its end are shown whenever they come.
            for_all = event.HasField("task_ended") or event.extension_recorded.core.HasField("notice")
            if self._as_json or (reply.is_ahead(update.seq) and not for_all):
                self._transcript.seq = update.seq
            else:
                self._transcript.show(update)
            if event.task_ended.continued_as:
                reply.go_on_in_successor()
        return Outcome.from_message(picked["outcome"]) if picked else None

    def _settle(self, request: pb.PendingRequest) -> bool:
        """Ask the person and send their answer. Returns False if they left without answering."""
        if request.task_id != self._task_id:
            note(f"from subtask {request.task_id}")
        try:
            reply = ask(request)
        except EOFError:
            return False
        except KeyboardInterrupt:
            if self._stop is None:
                raise
            self._stop_once()
            return True
        try:
            with self._stop_on_interrupt():
                self._client.answer(request.task_id, request.request_id, **reply)
        except (AlreadyAnswered, RequestClosed, TaskEnded) as settled_elsewhere:
            note(str(settled_elsewhere), "yellow")
        return True

    def _conclude(self, outcome: Outcome) -> None:
        if self._as_json:
            write_json(outcome.to_message())
        else:
            self._transcript.answer(outcome.answer)
        if outcome.status == "cancelled":
            note("the task was cancelled", "yellow")
        elif outcome.error:
            report_error(outcome.error)
        if outcome.declined:
            note(f"the turn ended because a call was declined: {', '.join(outcome.declined)}", "yellow")
        if outcome.over_budget:
            note(outcome.over_budget, "yellow")
        if outcome.blocked:
            note(describe(blocked_finding(outcome.blocked), self._task_id), "yellow")
        for request in outcome.pending:
            what = f"{request.tool} {readable_json(request.input_json)}" if request.tool else request.prompt
            note(f"waiting for a person: {what}", "yellow")
        if outcome.pending:
            note(
                f"see `noeta pending {self._task_id}`, or run `noeta chat --task {self._task_id}` "
                "at a terminal, with any --app as before"
            )
