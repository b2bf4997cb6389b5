"""`noeta retry`, `resolve` and `dismiss`."""

from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from noeta_client.contract.keys import split_id
from noeta_server.cli.common import ids
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.exits import ExitCode
from noeta_server.cli.common.inputs import json_value, message_text, read_secrets
from noeta_server.cli.common.option_groups import with_options
from noeta_server.cli.common.options import Json, Secrets, Store, TaskId, Token
from noeta_server.cli.filters import BulkOptions, TaskOrFilter
from noeta_server.cli.manage.following import Follower
from noeta_server.cli.output.terminal import acknowledge, note


@with_options(BulkOptions)
def retry(
    many: BulkOptions,
    task: TaskOrFilter = None,
    wait: Annotated[bool, Option("--wait", "-w", help="Show what comes of it.")] = False,
    secret: Secrets = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Go on from where a failed task, turn or run stopped, and print the id to wait on."""
    many.check(task)
    if task is None and (wait or secret):
        raise BadParameter("--wait and --secret-env need a task's ID")
    with open_client(store, token) as client:
        if task is None:
            many.run(client.retry_many, "retry", "retried", json)
            return
        named = ids.resolve(client, task)
        failed = client.get(named, newest=True)
        # The start of an id finds the newest task, which may be a retry that someone else has just made.
        retried = client.retry(
            named if split_id(task)[1] else failed.first_id or named, secrets=read_secrets(secret)
        )
        if retried == failed.id and not failed.error:
            note("it has already been retried")
        if wait:
            after = failed.last_seq if retried == failed.id else 0
            raise Exit(ExitCode.of(Follower(client, retried, after=after, as_json=json).until_outcome()))
    acknowledge({"task_id": retried}, retried, json)


def resolve(
    task: TaskId,
    call: Annotated[str, Argument(metavar="CALL", help="As `noeta show` gives it, or its name.")],
    happened: Annotated[
        bool | None,
        Option(
            "--happened/--not-happened", help="What you found. A retry reruns a step that did not happen."
        ),
    ] = None,
    result: Annotated[
        str | None,
        Option(metavar="JSON", help="""With --happened: the step's result, such as 7 or '"text"'."""),
    ] = None,
    words: Annotated[str, Option("--note", metavar="TEXT", help="What you checked, for the record.")] = "",
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Record that you have checked a call whose outcome is unknown."""
    value = None if result is None else json_value(message_text(result), "--result")
    with open_client(store, token) as client:
        accepted = client.resolve(
            ids.resolve(client, task), call, happened=happened, result=value, note=words
        )
    acknowledge(accepted, f"resolved {call} of {accepted.task_id}", json)


def dismiss(
    task: TaskId,
    words: Annotated[str, Option("--note", metavar="TEXT", help="Why it needs no retry.")] = "",
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Take a failed task out of the console's inbox. It can still be retried."""
    with open_client(store, token) as client:
        accepted = client.dismiss(ids.resolve(client, task), note=words)
    if accepted.repeat:
        note("it had already been dismissed")
    acknowledge(accepted, f"dismissed {accepted.task_id}", json)
