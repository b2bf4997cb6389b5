"""Limits on the claim path: how many tasks of an agent or a workflow may be running."""

from collections.abc import Callable

from noeta_server.store.tasks.limits.ledger import Ledger
from noeta_server.store.tasks.limits.rules import AGENT
from noeta_server.store.tasks.placement import lifecycle
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.parts import PART_TASKS
from noeta_server.store.txn.rows import TaskRow


def admit(batch: Batch, namespace: str, choose: Callable[[], list[TaskRow]]) -> list[TaskRow]:
    """Return those of the chosen tasks that may run, and put the others in line.

    If none may run it chooses again, so that a long line does not hide the tasks of other agents.
    """
    limited = batch.settings.limited.get(namespace)
    ledger, held_back = None, 0
    while True:
        chosen = choose()
        if not limited:
            return chosen
        admitted = []
        for task in chosen:
            # A cancel does not wait in line.
            if (AGENT, task.agent) in limited and task.cancel_seq <= task.inbox_taken:
                ledger = ledger or Ledger(batch)
                pools = ledger.pools_over(task, AGENT, task.agent)
                if ledger.acquire(task, pools):
                    if task.runner_id is not None:
                        lifecycle.count_loss(batch, task)
                    ledger.hold_back(task)
                    held_back += 1
                    continue
                ledger.start(task, pools)
            admitted.append(task)
        if admitted or not chosen or held_back >= PART_TASKS:
            if ledger:
                ledger.close()
            return admitted
