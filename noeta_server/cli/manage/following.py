"""Follows one task to each outcome, asking for approvals and answers on the way when there is a terminal."""

import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from noeta_client import Outcome, SyncClient
from noeta_client import v1 as pb
from noeta_client.errors import AlreadyAnswered, NoetaError, RequestClosed, TaskEnded, Unavailable
from noeta_client.operations.blocks import blocked_finding
from noeta_server.cli.manage.asking import ask
from noeta_server.cli.output.findings import describe, warn_if_no_runner
from noeta_server.cli.output.terminal import note, report_error, write_json
from noeta_server.cli.output.transcript import Transcript


class Follower:
    def __init__(self, client: SyncClient, task_id: str, *, after: int = 0, as_json: bool = False) -> None:
        self._client = client
        self._task_id = task_id
        self._as_json = as_json
        self._transcript = Transcript(after)
        self._stop: Callable[[], object] | None = None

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
        if self._as_json:
            return self._client.wait(self._task_id)
        for update in self._client.follow(self._task_id, after=self._transcript.seq, live_text=True):
            if isinstance(update, Outcome):
                return update
            self._transcript.show(update)
        raise Unavailable("the store closed the stream before the outcome; run the command again")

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
        if outcome.over_budget:
            note(outcome.over_budget, "yellow")
        if outcome.blocked:
            note(describe(blocked_finding(outcome.blocked), self._task_id), "yellow")
        for request in outcome.pending:
            what = f"{request.tool} {request.input_json}" if request.tool else request.prompt
            note(f"waiting for a person: {what}", "yellow")
        if outcome.pending:
            note(
                f"see `noeta pending {self._task_id}`, or run `noeta chat --task {self._task_id}` "
                "at a terminal, with any --app as before"
            )
