"""`noeta pending`, `approve`, `deny` and `answer`."""

from typing import Annotated

from typer import Argument, Option

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.ids import SHOWN, resolve
from noeta_server.cli.common.inputs import json_value
from noeta_server.cli.common.options import Json, Store, TaskId, Token
from noeta_server.cli.manage import asking
from noeta_server.cli.output.terminal import acknowledge, note, readable_json, write, write_json

_WHICH = "The request's id, or its start; needed when several are open."
RequestId = Annotated[str | None, Argument(metavar="[REQUEST]", help=_WHICH)]
Words = Annotated[str, Option("--message", "-m", metavar="TEXT", help="Words for the model.")]


def pending(
    task: Annotated[str | None, Argument(metavar="[ID]", help="Only this task and its descendants.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """List open approvals and questions, oldest first."""
    with open_client(store, token) as client:
        requests = client.pending(None if task is None else resolve(client, task))
    for request in requests:
        if json:
            write_json(request)
        else:
            write(f"task {request.task_id}  request {request.request_id}")
            asking.show_request(request, lambda text, color: write(text, color=color))
            write("")
    if not requests:
        note("nothing is waiting for a person")


def approve(
    task: TaskId,
    request: RequestId = None,
    always: Annotated[bool, Option("--always", help="Stop asking about this tool in this task.")] = False,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Changes to merge into the call's arguments.")
    ] = None,
    message: Words = "",
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Let a call run."""
    with open_client(store, token) as client:
        found = _find(client, task, request, pb.WAIT_ON_APPROVAL)
        reply = asking.decision(allow=True, always=always, words=message)
        if arguments is not None:
            reply["arguments"] = json_value(arguments, "--arguments")
            if not isinstance(reply["arguments"], dict):
                raise CommandError("--arguments must be a JSON object")
        accepted = client.answer(found.task_id, found.request_id, **reply)
    edited = "" if arguments is None else f", changed by {arguments}"
    acknowledge(accepted, f"approved {found.tool} with {readable_json(found.input_json)}{edited}", json)


def deny(
    task: TaskId,
    request: RequestId = None,
    message: Words = "",
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Refuse a call, or decline to answer a question."""
    with open_client(store, token) as client:
        found = _find(client, task, request, None)
        reply = asking.decision(allow=False, words=message)
        accepted = client.answer(found.task_id, found.request_id, **reply)
    acknowledge(accepted, f"denied {found.tool or found.prompt}", json)


def answer(
    task: TaskId,
    texts: Annotated[
        list[str] | None,
        Argument(metavar="[ANSWER]...", help="For each question, an option's label or your own words."),
    ] = None,
    request: Annotated[str | None, Option("--request", metavar="REQUEST", help=_WHICH)] = None,
    data: Annotated[str | None, Option(metavar="JSON", help="The whole answer, in place of ANSWER.")] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Answer an agent's questions."""
    if bool(texts) == (data is not None):
        raise CommandError("give either an ANSWER for each question or --data")
    with open_client(store, token) as client:
        found = _find(client, task, request, pb.WAIT_ON_QUESTION)
        reply = _in_order(found, texts or []) if data is None else {"data": json_value(data, "--data")}
        accepted = client.answer(found.task_id, found.request_id, **reply)
    acknowledge(accepted, f"answered {found.prompt}", json)


def _in_order(request: pb.PendingRequest, texts: list[str]) -> asking.Reply:
    questions = asking.questions_of(request)
    if len(texts) != len(questions):
        raise CommandError(
            f"give one ANSWER for each question, {len(questions)} and not {len(texts)}, "
            f"with quotes around any that has spaces: {request.prompt}"
        )
    return asking.answers(questions, texts)


def _named(requests: list[pb.PendingRequest], typed: str) -> list[pb.PendingRequest]:
    """Return the requests with this id, or else those whose id starts with it."""
    if not typed:
        raise CommandError("the request's id is empty; `noeta pending` lists them")
    return (
        [each for each in requests if each.request_id == typed]
        or [each for each in requests if each.request_id.lower() == typed.lower()]
        or [each for each in requests if each.request_id.lower().startswith(typed.lower())]
    )


def _find(
    client: SyncClient, task: str, request_id: str | None, on: pb.WaitOn.ValueType | None
) -> pb.PendingRequest:
    """The one open request that is meant, in the task or its descendants."""
    task = resolve(client, task)
    found = [each for each in client.pending(task) if on in (None, each.on)]
    if request_id is not None:
        found = _named(found, request_id.strip())
        # Request ids are unique only within a task.
        if len({each.request_id for each in found}) == 1:
            found = [each for each in found if each.task_id == task] or found
    if len(found) == 1:
        return found[0]
    kind = {pb.WAIT_ON_APPROVAL: "approval", pb.WAIT_ON_QUESTION: "question", None: "request"}[on]
    if found:
        listed = ", ".join(f"{each.task_id} {each.request_id}" for each in found[:SHOWN])
        raise CommandError(
            f"{len(found)} {kind}s are open; name the task and request of one from `noeta pending {task}`: "
            f"{listed}{' and more' if len(found) > SHOWN else ''}"
        )
    named = "" if request_id is None else f" {request_id!r}"
    raise CommandError(f"task {task} has no open {kind}{named}; see `noeta pending {task}`")
