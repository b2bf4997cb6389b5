"""`noeta tasks`, `events`, `send`, `signal`, `fork`, `cancel` and `resume`."""

from datetime import datetime
from functools import partial
from typing import Annotated

from typer import Argument, BadParameter, Exit, Option

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word, status_word
from noeta_client.contract.extensions import FRAMEWORK_EXTENSION
from noeta_client.contract.labels import parse_labels
from noeta_client.contract.limits import MOST_COUNT
from noeta_client.contract.text import to_json
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.exits import CommandError, ExitCode
from noeta_server.cli.common.ids import for_table, resolve
from noeta_server.cli.common.inputs import json_value, message_text, read_attachments, read_scope
from noeta_server.cli.common.option_groups import with_options
from noeta_server.cli.common.options import (
    Attachments,
    Context,
    Json,
    Labels,
    Secrets,
    Store,
    TaskId,
    Text,
    Token,
)
from noeta_server.cli.filters import BulkOptions, FilterOptions, Status, TaskOrFilter
from noeta_server.cli.manage.following import Follower
from noeta_server.cli.output.terminal import acknowledge, note, one_line, write, write_json, write_list


@with_options(FilterOptions)
def tasks(
    chosen: FilterOptions,
    blocked: Annotated[bool, Option("--blocked", help="Only tasks that are blocked.")] = False,
    limit: Annotated[int, Option(metavar="N", min=0, help="The most to list; 0 for all.")] = 50,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """List tasks, newest first."""
    with open_client(store, token) as client:
        newest_only = Status.FAILED in (chosen.status or ())
        where = chosen.given()
        where["blocked"] = blocked
        found = client.tasks(newest_only=newest_only, limit=limit + 1 if limit else None, **where)
    listed = found[: limit or None]
    write_list(listed, "tasks", ["ID", "AGENT", "STATUS", "UPDATED", "TITLE"], _task_row, json)
    if len(found) > len(listed):
        note(f"these are the newest {limit}; --limit 0 lists all")


def _task_row(task: pb.Task) -> list[str]:
    status = status_word(task.status)
    if task.continued_as:
        status += " (retried)" if task.status == pb.TASK_STATUS_FAILED else " (continued)"
    elif task.HasField("blocked"):
        status += " (blocked)"
    elif task.status == pb.TASK_STATUS_WAITING and task.waiting_on:
        status += f" ({enum_word(pb.WaitOn, task.waiting_on)})"
    updated = f"{datetime.fromtimestamp(task.updated_at):%m-%d %H:%M}"
    return [for_table(task.id), task.agent, status, updated, task.title]


def events(
    task: TaskId,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the task ends.")] = False,
    after: Annotated[int, Option(metavar="SEQ", min=0, max=MOST_COUNT, help="Start after this event.")] = 0,
    catalog: Annotated[bool, Option("--catalog", help="Print a run's streams as JSON instead.")] = False,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Print a task's log."""
    if catalog and (follow or after):
        raise CommandError("--catalog prints whole streams as they stand; leave out --follow and --after")
    with open_client(store, token) as client:
        task = resolve(client, task)
        if catalog:
            for entry in client.catalog(task):
                write(to_json(entry))
            return
        for recorded in client.watch(task, after) if follow else client.events(task, after):
            (write_json if json else _write_event)(recorded)


def _write_event(recorded: pb.Recorded) -> None:
    fields = codec.to_builtins(recorded.event)
    kind = fields.pop("type")
    if fields.get("extension") == FRAMEWORK_EXTENSION:
        # Its data is in the framework's own form, and serves only a replay.
        shown = f"{fields['extension']}/{fields['kind']}"
    else:
        shown = to_json(fields)
    at = datetime.fromtimestamp(recorded.at)
    write(f"{recorded.seq:>4}  {at:%H:%M:%S}  {kind:<17}  {one_line(shown)}")


def send(
    task: TaskId,
    text: Text,
    now: Annotated[bool, Option("--now", help="Join the running turn; do not wait for its end.")] = False,
    wait: Annotated[bool, Option("--wait", "-w", help="Show the reply.")] = False,
    attach: Attachments = None,
    context: Context = None,
    secret: Secrets = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Send a message to a task."""
    text, scope = message_text(text), read_scope(context, secret)
    with open_client(store, token) as client:
        task = resolve(client, task)
        own_turn = wait and not now
        accepted = client.send(
            task,
            text,
            when="now" if now else "next_turn",
            own_turn=own_turn,
            **read_attachments(attach),
            **scope,
        )
        if wait:
            follower = Follower(client, accepted.task_id, after=accepted.after_seq, as_json=json)
            if own_turn:
                follower.keep_to_reply(accepted)
            raise Exit(ExitCode.of(follower.until_outcome()))
    acknowledge(accepted, f"sent to {task}", json)


def signal(
    task: TaskId,
    name: Annotated[str, Argument(metavar="NAME", help="The signal's name; `config` changes settings.")],
    data: Annotated[str | None, Argument(metavar="[JSON]", help="Its data, or - for standard input.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Send a named signal to a task."""
    value = None if data is None else json_value(message_text(data), "the signal's data")
    with open_client(store, token) as client:
        task = resolve(client, task)
        accepted = client.signal(task, name, value)
    acknowledge(accepted, f"sent {name} to {task}", json)


def fork(
    task: TaskId,
    text: Annotated[str | None, Argument(metavar="[TEXT]", help="The new task's first message.")] = None,
    through: Annotated[
        int | None, Option(metavar="SEQ", min=1, max=MOST_COUNT, help="The last event to take along.")
    ] = None,
    label: Labels = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Continue a task's conversation in a new task, and print its id."""
    text = None if text is None else message_text(text)
    with open_client(store, token) as client:
        forked = client.fork(resolve(client, task), text, through=through, labels=parse_labels(label or ()))
        if json:
            write_json(client.get(forked))
        else:
            write(forked)


@with_options(BulkOptions)
def cancel(
    many: BulkOptions,
    task: TaskOrFilter = None,
    turn_only: Annotated[bool, Option("--turn-only", help="Stop the running turn; keep the task.")] = False,
    force: Annotated[bool, Option("--force", help="End workflows at once, with no clean-up.")] = False,
    reason: Annotated[str, Option(help="Why, for the log.")] = "",
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Cancel a task and its descendants, or every live task that passes a filter."""
    many.check(task)
    if task is None and turn_only:
        raise BadParameter("--turn-only needs a task's ID")
    with open_client(store, token) as client:
        if task is None:
            many.run(partial(client.cancel_many, reason=reason, force=force), "cancel", "asked to stop", json)
            return
        task = resolve(client, task)
        accepted = client.cancel(task, reason=reason, turn_only=turn_only, force=force)
    acknowledge(accepted, f"asked {task} to stop", json)


def resume(
    task: TaskId,
    reuse: Annotated[bool, Option("--reuse", help="In a conflict, take the recorded result.")] = False,
    rerun: Annotated[bool, Option("--rerun", help="In a conflict, run the new call.")] = False,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Try a blocked task again."""
    if reuse and rerun:
        raise BadParameter("give --reuse or --rerun, not both")
    with open_client(store, token) as client:
        accepted = client.resume(resolve(client, task), reuse=reuse, rerun=rerun)
    acknowledge(accepted, f"resumed {accepted.task_id}", json)
