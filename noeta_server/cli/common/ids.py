"""Finds the task that a person means by the start of its id."""

import re
import sys

from noeta_client import SyncClient
from noeta_client.contract.keys import split_id
from noeta_client.errors import TaskNotFound
from noeta_server.cli.common.exits import CommandError

# The most candidates that an error lists.
SHOWN = 5
_GENERATED = re.compile("[0-9a-f]{32}")
_SHORT_CHARS = 10


def for_table(task_id: str) -> str:
    """Shorten a generated id at a terminal, to leave room for the other columns."""
    first, _ = split_id(task_id)
    short = sys.stdout.isatty() and _GENERATED.fullmatch(first)
    return first[:_SHORT_CHARS] + task_id.removeprefix(first) if short else task_id


def resolve(client: SyncClient, prefix: str) -> str:
    """The whole id. The start of a run's id means its newest task, unless it has a count, as in `3fa8.2`."""
    if not (typed := prefix.strip()):
        raise CommandError("the task's id is empty; `noeta tasks` lists them")
    # Ids are in lower case unless imported, so the spelling as typed is tried first.
    for spelling in dict.fromkeys([typed, typed.lower(), typed.upper()]):
        # A whole id wins over the longer ones that start with it.
        if _exists(client, spelling):
            return spelling
        found = client.tasks(id_prefix=spelling, newest_only=True, limit=SHOWN + 1)
        start, count = split_id(spelling)
        if count and (runs := client.tasks(id_prefix=start, newest_only=True, limit=SHOWN + 1)):
            lines = [task for task in runs if task.first_id and split_id(task.id)[1] >= count]
            if len(lines) == 1:
                return f"{split_id(lines[0].id)[0]}.{count}"
            found = lines or found
        if len(found) == 1:
            return found[0].id
        if found:
            listed = ", ".join(f"{task.id} ({task.agent})" for task in found[:SHOWN])
            more = " and more" if len(found) > SHOWN else ""
            raise CommandError(f"several ids start with {typed!r}; give more of one: {listed}{more}")
    raise TaskNotFound(f"there is no task whose id starts with {typed!r}; `noeta tasks` lists them")


def _exists(client: SyncClient, task_id: str) -> bool:
    try:
        client.get(task_id, newest=True)
    except TaskNotFound:
        return False
    return True
