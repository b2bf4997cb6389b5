"""Ledgers: the caps and the spending of a task that has a budget, kept on its row.

A ledger can be rebuilt from logs and inboxes. Spending is kept in tokens by model, so it does not depend on
the current prices.
"""

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.usage import add_usage
from noeta_server.kernel.task.usage import Meter
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.rows import TaskRow, ids_in, path_step


class Ledger(msgspec.Struct):
    tokens: int | None = None
    usd: float | None = None
    # The inbox seq of the newest change to the caps.
    set_at: int = 0
    # A Usage for each model.
    spent: dict[str, bytes] = {}

    def set_caps(self, budget: pb.Budget) -> None:
        self.tokens = budget.tokens if budget.HasField("tokens") else self.tokens
        self.usd = budget.usd if budget.HasField("usd") else self.usd

    def by_model(self) -> dict[str, pb.Usage]:
        return {model: pb.Usage.FromString(data) for model, data in self.spent.items()}


_decode = msgspec.msgpack.Decoder(Ledger).decode
# Keys are sorted, so that the bytes do not depend on the order in which tasks were charged.
_encode = msgspec.msgpack.Encoder(order="deterministic").encode


def read(owner: TaskRow) -> Ledger:
    return _decode(owner.ledger) if owner.ledger else Ledger()


def start(task: TaskRow, created: pb.TaskCreated, inherited: str | None = None) -> None:
    """Put a new task under its parent's budgets, and under its own."""
    task.budgets = inherited or None
    if created.config.HasField("budget"):
        ledger = Ledger(spent={each.model: each.usage.SerializeToString() for each in created.spent})
        ledger.set_caps(created.config.budget)
        task.budgets, task.ledger = (task.budgets or "") + path_step(task.id), _encode(ledger)


def hand_over(task: TaskRow, created: pb.TaskCreated) -> str | None:
    """Give a successor the task's own caps and spending. Returns the budgets above the task."""
    if task.ledger is None:
        return task.budgets
    ledger = read(task)
    created.config.budget.CopyFrom(pb.Budget(tokens=ledger.tokens, usd=ledger.usd))
    created.spent.extend(pb.Spending(model=model, usage=used) for model, used in ledger.by_model().items())
    return (task.budgets or "").removesuffix(path_step(task.id))


def owners(batch: Batch, task: TaskRow) -> list[TaskRow]:
    """The tasks whose budgets cover this one, outermost first. Their rows are locked from here on."""
    # An owner may be missing, as it is in a replay, which has only the task's own row.
    return list(
        filter(None, (batch.tasks.find(task.namespace, owner) for owner in ids_in(task.budgets or "")))
    )


def change_caps(task: TaskRow, seq: int, change: pb.BudgetSet) -> None:
    """Apply a BudgetSet from the task's inbox. Applying the same item again changes nothing."""
    if change.task_id == task.id and seq > (ledger := read(task)).set_at:
        ledger.set_caps(change.budget)
        ledger.set_at = seq
        task.ledger = _encode(ledger)
        if change.HasField("spent"):
            charge(task, change.spent.model, change.spent.usage)


def record(batch: Batch, task: TaskRow, event: pb.Event) -> tuple[str, pb.Usage] | None:
    """Follow an event of a task that is under a budget. Returns the model and the usage that it charged."""
    for item in event.input_taken.items:
        if item.body.HasField("budget_set"):
            change_caps(task, item.seq, item.body.budget_set)
    meter = Meter((task.called or b"").decode())
    if billed := meter.read(event):
        for owner in owners(batch, task):
            charge(owner, *billed)
    task.called = meter.called.encode() or None
    return billed


def charge(owner: TaskRow, model: str, usage: pb.Usage) -> None:
    ledger = read(owner)
    total = pb.Usage.FromString(ledger.spent.get(model, b""))
    add_usage(total, usage)
    ledger.spent[model] = total.SerializeToString()
    owner.ledger = _encode(ledger)
