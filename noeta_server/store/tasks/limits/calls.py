"""Limits on the append path: which model calls may start, and settling those that have ended."""

import shlex
from collections.abc import Sequence

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import runners
from noeta_server.store.tasks.limits import holds
from noeta_server.store.tasks.limits.holds import WAITING
from noeta_server.store.tasks.limits.ledger import Ledger
from noeta_server.store.tasks.limits.rules import AGENT, MODEL
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow

# One reply must not silence a model for every task for hours. After this, a few calls find out afresh.
_LONGEST_PAUSE_S = 60.0
_REGISTRATION = Statement(
    select(runners.c.registration).where(runners.c.namespace == arg(0), runners.c.id == arg(1))
)


class CallGate:
    """Serves one append. It reads and locks nothing until it meets a task that is under a limit."""

    def __init__(self, batch: Batch, namespace: str) -> None:
        self._batch, self._namespace = batch, namespace
        self._opened: Ledger | None = None

    @property
    def _ledger(self) -> Ledger:
        self._opened = self._opened or Ledger(self._batch)
        return self._opened

    def _is_limited(self, kind: str, subject: str) -> bool:
        return (kind, subject) in self._batch.settings.limited.get(self._namespace, ())

    def settle(self, task: TaskRow, entry: pb.AppendEntry) -> None:
        for pause in entry.limits.pauses:
            rule = self._ledger.rule(task.namespace, MODEL, pause.model)
            until = self._batch.now + min(pause.seconds, _LONGEST_PAUSE_S)
            rule.paused_until = max(rule.paused_until or 0, until)
        ended = {each.number: each for each in entry.limits.ended}
        if ended and (self._opened or holds.of_task(self._batch.db, task.key)):
            # They are read again under the ledger's lock, since a janitor may have settled them.
            for hold in holds.of_task(self._ledger.db, task.key):
                if hold.epoch == task.epoch and hold.call and (call := ended.get(hold.call)):
                    self._ledger.settle(hold, call)

    def why_withheld(
        self, task: TaskRow, entry: pb.AppendEntry, intent: Sequence[pb.Event]
    ) -> pb.AppendResult | None:
        """Reserve room for the model call that the entry starts, or say why it may not start."""
        if not entry.limits.HasField("call"):
            model = next((event.model_called.model for event in intent if event.HasField("model_called")), "")
            if self._is_limited(MODEL, model) and self._sends_estimates(task):
                return pb.AppendResult(withheld=pb.WITHHELD_NO_ESTIMATE)
            return None
        call = entry.limits.call
        if not self._is_limited(MODEL, call.model):
            return None
        ledger = self._ledger
        pools = ledger.pools_over(task, MODEL, call.model)
        for pool in pools:
            rule = pool.rule
            if 0 < rule.tpm < call.input_tokens:
                why = (
                    f"a call of about {call.input_tokens:,} tokens can never fit "
                    f"{rule.describe(pool.value)}; shorten the request, or raise the limit with "
                    f"`noeta limit set {shlex.join(rule.flags)} --tpm N`"
                )
                return pb.AppendResult(withheld=pb.WITHHELD_OVER_LIMIT, detail=why)
            if call.has_fallback and rule.is_paused(self._batch.now):
                why = f"{call.model} was passed over, because its provider has asked for a pause"
                return pb.AppendResult(withheld=pb.WITHHELD_MODEL_PAUSED, detail=why)
        if full := ledger.acquire(task, pools, call.input_tokens, call.most_output_tokens):
            return pb.AppendResult(withheld=pb.WITHHELD_LIMIT, detail=full.rule.describe(full.value))
        ledger.start(task, pools, call.number)
        return None

    def _sends_estimates(self, task: TaskRow) -> bool:
        """A runner of an earlier release would only send the same entry again, so its calls go uncounted."""
        row = _REGISTRATION.first(self._batch.db, task.namespace, task.runner_id)
        return bool(row) and pb.RegisterRequest.FromString(row[0]).keeps_to_limits

    def after_entry(self, task: TaskRow, entry: pb.AppendEntry) -> None:
        # A parent that keeps its claim while it waits must not keep its own children from running.
        if task.runner_id is None or task.waiting_on == pb.WAIT_ON_CHILDREN:
            for hold in (
                holds.of_task(self._ledger.db, task.key) if self._is_limited(AGENT, task.agent) else ()
            ):
                if hold.kind == AGENT:
                    self._ledger.drop(hold)
        elif (model := entry.limits.wait_for) and not task.unread:
            own = holds.of_task(self._ledger.db, task.key)
            if any((hold.kind, hold.subject, hold.state) == (MODEL, model, WAITING) for hold in own):
                self._ledger.hold_back(task, model)

    def close(self) -> None:
        if self._opened:
            self._opened.close()
