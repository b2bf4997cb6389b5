"""Follows one task to each outcome, asking for approvals on the way when there is a terminal."""

import sys
from typing import Literal

from noeta_client import Outcome, SyncClient
from noeta_client import v1 as pb
from noeta_client.errors import AlreadyAnswered, RequestClosed, TaskEnded, Unavailable
from noeta_server.cli.terminal import note, report_error, write_json
from noeta_server.cli.transcript import Transcript

_CHOICES = {"y": "allow", "yes": "allow", "a": "always", "always": "always", "n": "deny", "no": "deny"}


class Follower:
    def __init__(self, client: SyncClient, task_id: str, *, after: int = 0, as_json: bool = False) -> None:
        self._client = client
        self._task_id = task_id
        self._as_json = as_json
        self._transcript = Transcript(after)

    def until_outcome(self) -> Outcome:
        while True:
            outcome = self._follow()
            approvals = [request for request in outcome.pending if request.on == pb.WAIT_ON_APPROVAL]
            if not approvals or not sys.stdin.isatty():
                self._conclude(outcome)
                return outcome
            self._ask(approvals[0])

    def _follow(self) -> Outcome:
        if self._as_json:
            return self._client.wait(self._task_id)
        for update in self._client.follow(self._task_id, after=self._transcript.seq, live_text=True):
            if isinstance(update, Outcome):
                return update
            self._transcript.show(update)
        raise Unavailable("the store closed the stream before the outcome; run the command again")

    def _ask(self, request: pb.PendingRequest) -> None:
        note(f"{request.tool} needs your approval to run with {request.input_json}", "yellow")
        choice = None
        while choice is None:
            note("Allow? [y]es, [n]o, [a]lways in this task: ", "yellow", end="")
            choice = _CHOICES.get((sys.stdin.readline() or "no").strip().lower())
        decision: Literal["allow", "deny"] = "deny" if choice == "deny" else "allow"
        try:
            self._client.answer(
                request.task_id, request.request_id, decision=decision, always=choice == "always"
            )
        except (AlreadyAnswered, RequestClosed, TaskEnded) as settled_elsewhere:
            note(str(settled_elsewhere), "yellow")

    def _conclude(self, outcome: Outcome) -> None:
        if self._as_json:
            write_json(outcome.to_message())
        else:
            self._transcript.answer(outcome.answer)
        if outcome.status == "cancelled":
            note("the task was cancelled", "yellow")
        elif outcome.error:
            report_error(outcome.error)
        for request in outcome.pending:
            note(f"waiting for a person: {request.tool} {request.input_json or request.prompt}", "yellow")
        if outcome.pending:
            note(
                f"to answer, run `noeta chat --task {self._task_id}` at a terminal, with any --app as before"
            )
