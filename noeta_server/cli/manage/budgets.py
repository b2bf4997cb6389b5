"""`noeta budget` and `noeta usage`."""

from typing import Annotated

from typer import BadParameter, Option

from noeta_client import v1 as pb
from noeta_client.contract.usage import add_usage, dollars
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.ids import resolve
from noeta_server.cli.common.option_groups import with_options
from noeta_server.cli.common.options import Json, Store, TaskId, Token
from noeta_server.cli.filters import FilterOptions, TaskOrFilter
from noeta_server.cli.output.terminal import acknowledge, note, write_json, write_list, write_table

_HEADERS = ("MODEL", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "TOKENS", "COST")


def budget(
    task: TaskId,
    tokens: Annotated[int | None, Option(metavar="N", help="The new cap in tokens.")] = None,
    usd: Annotated[float | None, Option(metavar="X", help="The new cap in US dollars.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Set a budget's cap, which counts what is already spent, and resume the tasks that wait on it."""
    if tokens is None and usd is None:
        raise CommandError(f"give --tokens or --usd; `noeta usage {task}` shows the present cap")
    with open_client(store, token) as client:
        task = resolve(client, task)
        accepted = client.set_budget(task, tokens=tokens, usd=usd)
    acknowledge(accepted, f"set the budget of {task} to {_caps(pb.Budget(tokens=tokens, usd=usd))}", json)


@with_options(FilterOptions)
def usage(
    chosen: FilterOptions,
    task: TaskOrFilter = None,
    by: Annotated[str | None, Option(metavar="LABEL", help="One total for each value of this label.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Total the tokens and the cost of a task and its descendants, or of the tasks that pass a filter."""
    if task is not None and (by or not chosen.is_empty):
        raise BadParameter("a filter and --by do not go with a task's ID")
    with open_client(store, token) as client:
        if task is None:
            groups = client.usage_by(by, **chosen.given())
            headers = [(by or "").upper(), "TASKS", "TOKENS", "COST"]
            write_list(groups, "tasks", headers, lambda group: _group_row(group, by), json)
            return
        used = client.usage(resolve(client, task))
    if json:
        write_json(used)
        return
    total = pb.ModelUsage(model="total", tokens=used.tokens, usd=used.usd if used.HasField("usd") else None)
    for each in used.models:
        add_usage(total.usage, each.usage)
    write_table(_HEADERS, map(_row, [*used.models, total]))
    if total.usage.estimated:
        note(f"{total.usage.estimated:,} of these tokens are estimates: the model reported no count")
    if used.HasField("budget"):
        note(f"budget: {_caps(used.budget)}")


def _row(used: pb.ModelUsage) -> list[str]:
    kinds = used.usage
    counts = kinds.uncached, kinds.cache_read, kinds.cache_write, kinds.output, used.tokens
    return [used.model, *map(str, counts), _cost(used)]


def _group_row(group: pb.UsageGroup, by: str | None) -> list[str]:
    return [group.value or ("(none)" if by else "total"), str(group.tasks), str(group.tokens), _cost(group)]


def _cost(used: pb.ModelUsage | pb.UsageGroup) -> str:
    return dollars(used.usd) if used.HasField("usd") else "no price"


def _caps(caps: pb.Budget) -> str:
    tokens = [f"{caps.tokens:,} tokens"] if caps.HasField("tokens") else []
    return " and ".join(tokens + ([dollars(caps.usd)] if caps.HasField("usd") else []))
