"""Follows one task to each outcome, asking for approvals and answers on the way when there is a terminal."""

import sys

from noeta_client import Outcome, SyncClient
from noeta_client import v1 as pb
from noeta_client.errors import AlreadyAnswered, RequestClosed, TaskEnded, Unavailable
from noeta_server.cli.asking import ask
from noeta_server.cli.terminal import note, report_error, write_json
from noeta_server.cli.transcript import Transcript


class Follower:
    def __init__(self, client: SyncClient, task_id: str, *, after: int = 0, as_json: bool = False) -> None:
        self._client = client
        self._task_id = task_id
        self._as_json = as_json
        self._transcript = Transcript(after)

    def until_outcome(self) -> Outcome:
        outcome = self._follow()
        while outcome.pending and sys.stdin.isatty() and self._settle(outcome.pending[0]):
            outcome = self._follow()
        self._conclude(outcome)
        return outcome

    def _follow(self) -> Outcome:
        if self._as_json:
            return self._client.wait(self._task_id)
        for update in self._client.follow(self._task_id, after=self._transcript.seq, live_text=True):
            if isinstance(update, Outcome):
                return update
            self._transcript.show(update)
        raise Unavailable("the store closed the stream before the outcome; run the command again")

    def _settle(self, request: pb.PendingRequest) -> bool:
        """False if the person left without answering."""
        if request.task_id != self._task_id:
            note(f"from subtask {request.task_id}")
        try:
            self._client.answer(request.task_id, request.request_id, **ask(request))
        except EOFError:
            return False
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
        for request in outcome.pending:
            what = f"{request.tool} {request.input_json}" if request.tool else request.prompt
            note(f"waiting for a person: {what}", "yellow")
        if outcome.pending:
            note(
                f"see `noeta pending {self._task_id}`, or run `noeta chat --task {self._task_id}` "
                "at a terminal, with any --app as before"
            )
