"""`noeta budget` and `noeta usage`."""

from typing import Annotated

from typer import Option

from noeta_client import v1 as pb
from noeta_client.contract.usage import add_usage, dollars
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.ids import resolve
from noeta_server.cli.common.options import Json, Store, TaskId, Token
from noeta_server.cli.output.terminal import acknowledge, note, write_json, write_table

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


def usage(task: TaskId, json: Json = False, store: Store = None, token: Token = None) -> None:
    """Total the tokens and the cost of a task and its descendants, by model."""
    with open_client(store, token) as client:
        used = client.usage(resolve(client, task))
    if json:
        write_json(used)
        return
    total = pb.ModelUsage(model="total", tokens=used.tokens, usd=used.usd if used.HasField("usd") else None)
    for each in used.models:
        add_usage(total.usage, each.usage)
    write_table(_HEADERS, map(_row, [*used.models, total]))
    if used.HasField("budget"):
        note(f"budget: {_caps(used.budget)}")


def _row(used: pb.ModelUsage) -> list[str]:
    kinds = used.usage
    counts = kinds.uncached, kinds.cache_read, kinds.cache_write, kinds.output, used.tokens
    return [used.model, *map(str, counts), dollars(used.usd) if used.HasField("usd") else "no price"]


def _caps(caps: pb.Budget) -> str:
    tokens = [f"{caps.tokens:,} tokens"] if caps.HasField("tokens") else []
    return " and ".join(tokens + ([dollars(caps.usd)] if caps.HasField("usd") else []))
