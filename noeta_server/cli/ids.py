"""Finds the task that a person means by the start of its id."""

from noeta_client import SyncClient
from noeta_client.errors import TaskNotFound
from noeta_server.cli.exits import CommandError

_SHOWN = 5


def resolve(client: SyncClient, prefix: str) -> str:
    """The whole id. Ids are in lower case unless imported, so the spelling as typed is tried first."""
    if not (typed := prefix.strip()):
        raise CommandError("the task's id is empty; `noeta tasks` lists them")
    for spelling in dict.fromkeys([typed, typed.lower(), typed.upper()]):
        found = client.tasks(id_prefix=spelling, limit=_SHOWN + 1)
        if len(found) == 1:
            return found[0].id
        if found and _exists(client, spelling):
            return spelling
        if found:
            listed = ", ".join(f"{task.id} ({task.agent})" for task in found[:_SHOWN])
            more = " and more" if len(found) > _SHOWN else ""
            raise CommandError(f"several ids start with {typed!r}; give more of one: {listed}{more}")
    raise CommandError(f"there is no task whose id starts with {typed!r}; `noeta tasks` lists them")


def _exists(client: SyncClient, task_id: str) -> bool:
    try:
        client.get(task_id)
    except TaskNotFound:
        return False
    return True
