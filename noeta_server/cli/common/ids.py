"""Finds the task that a person means by the start of its id."""

import re
import sys

from noeta_client import SyncClient
from noeta_client.errors import TaskNotFound
from noeta_server.cli.common.exits import CommandError

# The most candidates that an error lists.
SHOWN = 5
_GENERATED = re.compile("[0-9a-f]{32}")
_SHORT_CHARS = 10


def for_table(task_id: str) -> str:
    """Shorten a generated id at a terminal, to leave room for the other columns."""
    return task_id[:_SHORT_CHARS] if sys.stdout.isatty() and _GENERATED.fullmatch(task_id) else task_id


def resolve(client: SyncClient, prefix: str) -> str:
    """Find the whole id.

    Only imported ids may have capitals, so the text is tried as typed, then in lower case.
    """
    if not (typed := prefix.strip()):
        raise CommandError("the task's id is empty; `noeta tasks` lists them")
    for spelling in dict.fromkeys([typed, typed.lower(), typed.upper()]):
        # A whole id wins over the longer ones that start with it.
        if _exists(client, spelling):
            return spelling
        found = client.tasks(id_prefix=spelling, limit=SHOWN + 1)
        if len(found) == 1:
            return found[0].id
        if found:
            listed = ", ".join(f"{task.id} ({task.agent})" for task in found[:SHOWN])
            more = " and more" if len(found) > SHOWN else ""
            raise CommandError(f"several ids start with {typed!r}; give more of one: {listed}{more}")
    raise TaskNotFound(f"there is no task whose id starts with {typed!r}; `noeta tasks` lists them")


def _exists(client: SyncClient, task_id: str) -> bool:
    try:
        client.get(task_id)
    except TaskNotFound:
        return False
    return True
