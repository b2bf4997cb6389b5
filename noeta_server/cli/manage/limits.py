"""`noeta limit set`, `list` and `delete`."""

import re
import warnings
from datetime import datetime
from decimal import Decimal
from typing import Annotated

from typer import BadParameter, Option, Typer

from noeta_client import v1 as pb
from noeta_client.operations.limits import doubts
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.examples import epilog
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.options import Json, Store, Token
from noeta_server.cli.output.terminal import acknowledge, note, one_line, write_list, write_table

app = Typer(help="Limit models and agents across all runners.", no_args_is_help=True)

Model = Annotated[str | None, Option(metavar="NAME", help="The model, such as openai:gpt-5.")]
Agent = Annotated[str | None, Option(metavar="NAME", help="The agent or workflow.")]
Per = Annotated[str | None, Option(metavar="LABEL", help="Give each value of this label its own allowance.")]
_HEADERS = ["LIMIT", "FOR", "TOKENS/MIN", "CALLS/MIN", "RUNNING", "WAITING", "PAUSED UNTIL"]


def _amount(text: str) -> int:
    if match := re.fullmatch(r"([0-9][0-9_]{0,25}(?:\.[0-9]{1,6})?)([kKM]?)", text):
        amount = Decimal(match[1]) * {"": 1, "k": 1000, "K": 1000, "M": 1_000_000}[match[2]]
        if amount == int(amount):
            return int(amount)
    raise BadParameter(f"{text!r} is not a whole number of 0 or more; write one such as 60000, 60k or 1.5M")


@app.command("set", epilog=epilog("limit set"))
def set_limit(
    model: Model = None,
    agent: Agent = None,
    per: Per = None,
    tpm: Annotated[int | None, Option(metavar="N", parser=_amount, help="A model's tokens a minute.")] = None,
    rpm: Annotated[int | None, Option(metavar="N", parser=_amount, help="A model's calls a minute.")] = None,
    concurrency: Annotated[
        int | None, Option(metavar="N", min=0, help="A model's calls, or an agent's tasks, at once.")
    ] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Add a limit, or change its caps. A cap that is left out stays as it is, and 0 removes one."""
    with open_client(store, token) as client, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        limit = client.set_limit(model=model, agent=agent, per=per, tpm=tpm, rpm=rpm, concurrency=concurrency)
    caps = (limit.tpm, "tokens a minute"), (limit.rpm, "calls a minute"), (limit.concurrency, "at once")
    amounts = ", ".join(f"{cap:,} {unit}" for cap, unit in caps if cap) or "no limit"
    acknowledge(limit, one_line(f"{_name(limit)}: {amounts}"), json)
    for warning in caught:
        note(one_line(str(warning.message), 500))


@app.command("list", epilog=epilog("limit list"))
def list_all(json: Json = False, store: Store = None, token: Token = None) -> None:
    """List the limits, with what is in use of each."""
    with open_client(store, token) as client:
        found = client.limits()
        doubted = doubts(found, client.agents(), client.tasks() if any(each.per for each in found) else [])
    if json or not found:
        write_list(found, "limits", _HEADERS, lambda limit: (), json)
    else:
        write_table(_HEADERS, (_row(limit, use) for limit in found for use in limit.use or [pb.LimitUse()]))
    for doubt in doubted:
        note(one_line(doubt, 500))


@app.command(epilog=epilog("limit delete"))
def delete(
    model: Model = None,
    agent: Agent = None,
    per: Per = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Remove a limit. The tasks that waited for it go on."""
    with open_client(store, token) as client:
        existed = client.delete_limit(model=model, agent=agent, per=per)
    name = _name(pb.Limit(model=model or "", agent=agent or "", per=per or ""))
    if not existed:
        raise CommandError(f"there is no limit on the {name}; `noeta limit list` shows them")
    acknowledge({"deleted": name}, one_line(f"deleted the limit on the {name}"), json)


def _name(limit: pb.Limit) -> str:
    subject = f"model {limit.model}" if limit.model else f"agent {limit.agent}"
    return f"{subject} per {limit.per}" if limit.per else subject


def _row(limit: pb.Limit, use: pb.LimitUse) -> list[str]:
    shares = (use.tokens, limit.tpm), (use.calls, limit.rpm), (use.running, limit.concurrency)
    return [
        _name(limit),
        use.value or ("(no label)" if limit.per and limit.use else "-"),
        *(f"{used:,} of {cap:,}" if cap else f"{used:,}" if limit.model else "-" for used, cap in shares),
        f"{use.waiting:,}",
        f"{datetime.fromtimestamp(limit.paused_until).astimezone():%H:%M:%S}" if limit.paused_until else "-",
    ]
