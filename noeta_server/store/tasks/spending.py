"""Reading what a tree has used, and which of its tasks wait on a budget."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from sqlalchemy import Select, select

from noeta_client import v1 as pb
from noeta_client.contract.usage import add_usage, tokens_in
from noeta_server.kernel.task.usage import Meter
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.tables import tasks
from noeta_server.store.tasks import ledgers
from noeta_server.store.tasks.records import pages, successors
from noeta_server.store.txn.prices import Prices
from noeta_server.store.txn.rows import TaskRow, below, ids_in

_ROWS_AT_ONCE = 512

_other = tasks.alias()
STALLED_KEYS = select(_other.c.key).where(_other.c.stalled.is_not(None))


def stalled_below(top: TaskRow) -> Select[*tuple[Any, ...]]:
    return below(top).where(tasks.c.stalled.is_not(None))


def why_stalled(db: AnyConnection, top: TaskRow) -> str:
    """Why the task or one of its descendants waits on a budget, if any does."""
    why = top.stalled
    if why is None and top.children:
        why = db.scalar(stalled_below(top).with_only_columns(tasks.c.stalled).limit(1))
    return (why or b"").decode()


def spent_message(owner_id: str) -> str:
    """How the reason for waiting on that task's budget begins."""
    return f"The budget of task {owner_id} is spent"


def spent_budget_id(task: TaskRow) -> str:
    """The task whose budget this one waits on, if it waits on any."""
    why = (task.stalled or b"").decode()
    owners = ids_in(task.budgets or "") if why else []
    return next((owner for owner in owners if why.startswith(spent_message(owner))), "")


def stalled_trees(db: AnyConnection, namespace: str, root_ids: set[str]) -> set[str]:
    """Return the ids of those trees in which some descendant waits on a budget."""
    query = select(tasks.c.root_id).where(tasks.c.namespace == namespace, tasks.c.stalled.is_not(None))
    return root_ids.intersection(db.scalars(query.distinct())) if root_ids else set()


def get_usage(db: AnyConnection, namespace: str, task_id: str, prices: Prices) -> pb.GetUsageResponse:
    top = successors.read_newest(db, namespace, task_id)
    used = priced(_totals(db, top), prices)
    if top.ledger:
        ledger = ledgers.read(top)
        used.budget.CopyFrom(pb.Budget(tokens=ledger.tokens, usd=ledger.usd))
    return used


def priced(totals: dict[str, pb.Usage], prices: Prices) -> pb.GetUsageResponse:
    models = [
        pb.ModelUsage(model=model, usage=usage, tokens=tokens_in(usage), usd=prices.cost(model, usage))
        for model, usage in sorted(totals.items())
    ]
    return pb.GetUsageResponse(
        models=models,
        tokens=sum(each.tokens for each in models),
        usd=sum(each.usd for each in models) if all(each.HasField("usd") for each in models) else None,
    )


def _totals(db: AnyConnection, newest: TaskRow) -> dict[str, pb.Usage]:
    """Of a whole line. Only a ledger remembers what the line's deleted tasks spent."""
    if newest.first_id and newest.ledger:
        return ledgers.read(newest).by_model()
    totals: dict[str, pb.Usage] = defaultdict(pb.Usage)
    for top in successors.line_of(db, newest):
        for task in _spenders(db, top) if top.children else [top]:
            for model, usage in bills(db, task):
                add_usage(totals[model], usage)
    return totals


def _spenders(db: AnyConnection, top: TaskRow) -> Iterator[TaskRow]:
    yield top
    query = below(top).where(tasks.c.usage.is_not(None)).order_by(tasks.c.key).limit(_ROWS_AT_ONCE)
    after = 0
    while rows := db.execute(query.where(tasks.c.key > after)).all():
        yield from (TaskRow(*row) for row in rows)
        after = rows[-1].key


def bills(db: AnyConnection, task: TaskRow) -> Iterator[tuple[str, pb.Usage]]:
    """A row keeps only one total, so the log is read if the task has called several models."""
    if not task.usage:
        return
    if task.sole_model:
        yield task.sole_model.decode(), pb.Usage.FromString(task.usage)
        return
    meter = Meter()
    yield from filter(None, (meter.read(recorded.event) for recorded in pages.read_all(db, task)))
