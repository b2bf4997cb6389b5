"""`noeta runners`."""

from typing import Annotated

from typer import Option

from noeta_client import v1 as pb
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.options import Json, Store, Token
from noeta_server.cli.output.terminal import write_list

_HEADERS = ["AGENT", "VERSION", "RUNNERS", "OPEN", "BLOCKED", "NOTE"]


def runners(
    unused: Annotated[
        bool, Option("--all", help="Also list old versions with no runner and no task.")
    ] = False,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """List each agent's versions, oldest first, with their live runners and open tasks."""
    with open_client(store, token) as client:
        found = client.versions(all=unused)
    write_list(found, "agents; start a runner with `noeta runner APP`", _HEADERS, _row, json)


def _row(info: pb.VersionInfo) -> list[str]:
    counts = len(info.runner_ids), info.open_tasks, info.blocked_tasks
    return [info.agent, info.version or "-", *map(str, counts), _note(info)]


def _note(info: pb.VersionInfo) -> str:
    if not info.version:
        return "on no version yet"
    if not info.position:
        return "never registered with this store"
    return "pins its tasks" if info.pinned else ""
