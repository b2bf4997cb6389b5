"""Checks of what runners send."""

from noeta_client import v1 as pb
from noeta_client.contract.labels import check_labels
from noeta_client.contract.limits import APPEND_BYTES, ENVELOPE_BYTES, ITEM_BYTES
from noeta_client.contract.names import check_name
from noeta_client.contract.priorities import check_priority
from noeta_client.errors import Forbidden, InvalidRequest, NoetaError
from noeta_server.kernel.task.approvals import expiry
from noeta_server.rpc.validation.fields import check_count, check_size
from noeta_server.rpc.validation.inputs import (
    POSTED_BY_RPC,
    check_history,
    prepare_config,
    prepare_context,
    prepare_signal,
)


def refuse_entries(request: pb.AppendRequest) -> dict[int, pb.AppendResult]:
    """Check each entry, and return the failures of those that must not reach the store, by position."""
    # Measuring a message costs as much as writing it, so events are measured only in a large request.
    large = request.ByteSize() > ITEM_BYTES
    if large:
        check_size(request, "The append", APPEND_BYTES + ENVELOPE_BYTES)
    refused = {}
    seen: set[str] = set()
    for position, entry in enumerate(request.entries):
        try:
            _check_entry(entry, seen)
            if large:
                _check_sizes(entry)
        except NoetaError as error:
            refused[position] = pb.AppendResult(failure=error.failure())
    return refused


def check_runner(runner: pb.RunnerIdentity) -> None:
    check_name(runner.id, "runner.id", required=True)
    check_count(runner.incarnation, "runner.incarnation")


def check_lease(lease: pb.Lease) -> None:
    check_name(lease.task_id, "lease.task_id", required=True)
    check_count(lease.epoch, "lease.epoch")


def check_registration(request: pb.RegisterRequest) -> None:
    check_runner(request.runner)
    check_size(request, "The registration")
    check_name(request.address, "address")
    check_name(request.replaces, "replaces")
    check_name(request.version, "version")
    if not request.queues:
        raise InvalidRequest('queues is empty; name at least one, such as "default"')
    for queue in request.queues:
        check_name(queue, "A queue's name", required=True)
    for agent in request.agents:
        check_name(agent.name, "An agent's name", required=True)
        check_name(agent.version, "An agent's version")


def _check_entry(entry: pb.AppendEntry, seen: set[str]) -> None:
    task_id = entry.task_id
    check_name(task_id, "task_id", required=True)
    check_count(entry.number, "number", 1)
    if task_id in seen:
        raise InvalidRequest(f"An append may have only one entry for the task {task_id!r}")
    seen.add(task_id)
    if entry.children:
        for child in entry.children:
            _prepare_child(child)
    if entry.posts:
        for post in entry.posts:
            _prepare_post(post)
    if entry.HasField("successor"):
        _prepare_successor(entry)
    if entry.HasField("limits"):
        _check_limits(entry.limits)


def _check_limits(report: pb.LimitReport) -> None:
    if report.HasField("call"):
        check_count(report.call.number, "limits.call.number", 1)
    for pause in report.pauses:
        check_name(pause.model, "A pause's model", required=True)
        if not pause.seconds >= 0:
            raise InvalidRequest("A pause's seconds must be 0 or more")


def _prepare_successor(entry: pb.AppendEntry) -> None:
    continued_as = entry.intent[-1].task_ended.continued_as if entry.intent else ""
    check_name(continued_as, "With a successor, TaskEnded.continued_as", required=True)
    prepare_context(entry.successor)
    check_count(entry.successor.secrets_seq, "successor.secrets_seq")
    for body in entry.successor.inbox:
        check_size(body, "An item of the successor's inbox")
        if body.HasField("external"):
            prepare_signal(body.external)
        elif not body.HasField("message"):
            raise InvalidRequest("A successor's inbox may hold only messages and signals")


def _check_sizes(entry: pb.AppendEntry) -> None:
    for event in (*entry.results, *entry.intent):
        check_size(event, "An event", ITEM_BYTES + ENVELOPE_BYTES)


def _prepare_child(child: pb.NewChild) -> None:
    check_priority(child.priority)
    check_labels(child.labels)
    check_name(child.task_id, "A child's task_id", required=True)
    check_name(child.agent, "A child's agent", required=True)
    check_history(child)
    if child.retry and (not child.history_from or child.HasField("history_through")):
        raise InvalidRequest("A child with `retry` needs history_from, and no history_through")
    check_size(child.say, "A child's message")
    prepare_config(child.config)
    prepare_context(child)
    check_count(child.secrets_seq, "A child's secrets_seq")


def _prepare_post(post: pb.NewPost) -> None:
    check_name(post.task_id, "A post's task_id", required=True)
    check_size(post.body, "A post's body")
    kind = post.body.WhichOneof("kind")
    if kind is None:
        raise InvalidRequest("A post's body is empty")
    if kind == "external":
        prepare_signal(post.body.external)
    elif kind == "answer" and post.body != expiry(post.task_id, post.body.answer.request_id).body:
        raise Forbidden("A runner cannot answer a request; it may only deny one, as a deadline does")
    elif kind == "resume":
        raise Forbidden("A runner cannot resume a task; post that with a client's token")
    elif kind == "budget_set":
        raise Forbidden("A runner cannot set a budget; call SetBudget with a client's token")
    elif kind in POSTED_BY_RPC:
        raise Forbidden(f"A runner cannot post body.{kind}; call {POSTED_BY_RPC[kind]} with a client's token")
