"""Enforcing budgets: which model calls may start, waiting at a cap, and changing the cap.

Each operation first locks the row of the task that has the budget. So a task cannot start to wait at a cap
while another transaction is raising it.
"""

from noeta_client import v1 as pb
from noeta_client.contract.usage import dollars, list_cost, tokens_in
from noeta_client.errors import InvalidRequest
from noeta_server.kernel.task.config import names_provider
from noeta_server.kernel.task.waits import budget_message
from noeta_server.store.tasks import ledgers, posting, spending
from noeta_server.store.tasks.delivery import broadcasts, inbox
from noeta_server.store.tasks.placement import agents
from noeta_server.store.tasks.records import successors
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.prices import Prices
from noeta_server.store.txn.rows import TaskRow


def why_withheld(batch: Batch, task: TaskRow, entry: pb.AppendEntry) -> pb.AppendResult | None:
    """Return why the task's budgets withhold this entry's intent or side call, if they do."""
    calls = [event.model_called for event in entry.intent if event.HasField("model_called")]
    if entry.side_call:
        calls.append(pb.ModelCalled(model=entry.side_call, has_list_price=entry.side_call_has_list_price))
    if calls:
        return _unpriced(batch, task, calls) or _spent(batch, task)
    if entry.intent and budget_message(entry.intent[-1].waiting) and _spent(batch, task) is None:
        return pb.AppendResult(withheld=pb.WITHHELD_BUDGET_RAISED)
    return None


def _unpriced(batch: Batch, task: TaskRow, calls: list[pb.ModelCalled]) -> pb.AppendResult | None:
    for ledger in map(ledgers.read, ledgers.owners(batch, task)):
        if ledger.usd is not None:
            unlisted = [call.model for call in calls if not call.has_list_price]
            if why := _lacking(batch.settings.prices, unlisted + _unlisted(ledger)):
                return pb.AppendResult(withheld=pb.WITHHELD_NO_PRICE, detail=why)
    return None


def _unlisted(ledger: ledgers.Ledger) -> list[str]:
    """The models of which some past call recorded no list price."""
    return [model for model, usage in ledger.by_model().items() if list_cost(usage) is None]


def _lacking(prices: Prices, models: list[str]) -> str:
    for model in models:
        if model not in prices:
            return (
                f"The store has no price for the model {model!r}, so a budget in usd cannot cover it; "
                "add it to the file given to `noeta store --prices`, or cap tokens"
            )
    return ""


def _spent(batch: Batch, task: TaskRow) -> pb.AppendResult | None:
    for owner in ledgers.owners(batch, task):
        ledger = ledgers.read(owner)
        used = ledger.by_model()
        if ledger.tokens is not None and (tokens := sum(map(tokens_in, used.values()))) >= ledger.tokens:
            return _at_cap(owner, f"{tokens:,} of {ledger.tokens:,} tokens", "--tokens N")
        usd = sum(batch.settings.prices.cost(model, usage) or 0 for model, usage in used.items())
        if ledger.usd is not None and usd >= ledger.usd:
            return _at_cap(owner, f"{dollars(usd)} of {dollars(ledger.usd)}", "--usd X")
    return None


def _at_cap(owner: TaskRow, amounts: str, flag: str) -> pb.AppendResult:
    why = f"{spending.spent_message(owner.id)} ({amounts}); raise it with `noeta budget {owner.id} {flag}`"
    return pb.AppendResult(withheld=pb.WITHHELD_BUDGET, detail=why)


def check_new(batch: Batch, namespace: str, created: pb.TaskCreated) -> None:
    """Refuse a money cap on a task whose own model is known to have no price.

    Only a runner can tell whether a provider's model has a list price, so that is checked before the call.
    """
    if created.config.budget.HasField("usd"):
        model = created.config.model or agents.info_of(batch.db, namespace, created.agent).model
        if model and not names_provider(model) and (why := _lacking(batch.settings.prices, [model])):
            raise InvalidRequest(why)


def set_budget(batch: Batch, caller: Caller, request: pb.SetBudgetRequest) -> pb.SetBudgetResponse:
    name = caller.namespace, request.task_id
    owner = successors.lock_newest(batch, *name) or batch.tasks.get(*name)
    if owner.ledger is None:
        above = [each.id for each in ledgers.owners(batch, owner)]
        advice = f"it is under that of task {above[-1]}" if above else "give one in config.budget at creation"
        raise InvalidRequest(f"Task {owner.id} has no budget of its own; {advice}")
    if request.budget.HasField("usd") and (
        why := _lacking(batch.settings.prices, _unlisted(ledgers.read(owner)))
    ):
        raise InvalidRequest(why)
    body = pb.InboxBody(budget_set=pb.BudgetSet(task_id=owner.id, budget=request.budget))
    if (earlier := inbox.find_key_in_line(batch, owner, request.dedupe_key)) is not None:
        # A repeat is told by its content, which names the task that had the budget at the time.
        body.budget_set.task_id = earlier.task_id
    post = pb.PostRequest(task_id=owner.id, body=body, dedupe_key=request.dedupe_key)
    accepted = posting.post(batch, caller, post)
    if owner.children and not accepted.repeat:
        broadcasts.send(batch, owner, body)
    return pb.SetBudgetResponse(accepted=accepted)
