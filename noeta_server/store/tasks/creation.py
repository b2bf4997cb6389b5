"""Creating tasks, for clients, for parents and as successors."""

from collections.abc import Sequence
from secrets import token_hex

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive, successor_id
from noeta_client.contract.limits import MOST_LABELS, TREE_DEPTH, TREE_SPAWNS
from noeta_client.contract.tracing import checked_traceparent
from noeta_client.errors import AgentNotFound, DedupeConflict, InvalidRequest, TaskLive, TooLarge
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.db.tables import agents
from noeta_server.store.tasks import budgets, ledgers, unknowns
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.placement import lifecycle, queueing, versions
from noeta_server.store.tasks.records import (
    blobs,
    forks,
    logs,
    origins,
    pages,
    retired,
    secrets,
    successors,
    terms,
)
from noeta_server.store.txn.batch import Batch
from noeta_server.store.txn.callers import Caller
from noeta_server.store.txn.rows import TaskRow

_DEFAULT = "default"
_NAMES_SHOWN = 20
_AGENT_NAMES = select(agents.c.name).where(agents.c.namespace == arg(0))
_AGENT = Statement(_AGENT_NAMES.where(agents.c.name == arg(1)))
_SOME_AGENTS = Statement(_AGENT_NAMES.order_by(agents.c.name).limit(_NAMES_SHOWN + 1))

PlannedChild = tuple[pb.NewChild, pb.TaskCreated]


def task_id_for(caller: Caller, request: pb.CreateRequest) -> str:
    """Choose a new task's id. It is derived from the dedupe key, so a lookup by id also finds a repeat."""
    key = request.dedupe_key or request.request_id
    if not key:
        return token_hex(16)
    return derive(caller.namespace, key)


def create(
    batch: Batch, caller: Caller, task_id: str, request: pb.CreateRequest, traceparent: str = ""
) -> pb.Accepted:
    namespace = caller.namespace
    created = _describe(request, namespace, request.queue or _DEFAULT)
    say = request.say if request.HasField("say") else None
    digest = inbox.digest_of(created, request.say) if request.dedupe_key or request.request_id else None
    accepted = pb.Accepted(task_id=task_id, inbox_seq=int(say is not None))
    existing = batch.tasks.find(namespace, task_id)
    if existing is None and (namespace, task_id) in batch.tasks.maybe_continued:
        existing = successors.lock_newest(batch, namespace, task_id)
    if existing:
        if existing.digest != digest:
            raise DedupeConflict(
                f"That key already created task {task_id}, with other content; use a new key"
            )
        accepted.repeat = True
        return accepted
    origins.check_unused(batch, namespace, task_id)
    check_agent(batch, namespace, request.agent)
    budgets.check_new(batch, namespace, created)
    _pin_history(batch, namespace, task_id, created)
    if created.history_from:
        source = batch.tasks.get(namespace, created.history_from)
        _inherit_labels(created, source)
        if not request.HasField("priority"):
            created.priority = source.priority
        if say is None:
            _inherit_title(created, source)
    blob_ids = blobs.named_in(batch, namespace, request.say)
    created.dedupe_key, created.traceparent = request.dedupe_key, traceparent
    task = _start(batch, namespace, task_id, created, say, caller.name)
    task.digest = digest
    ledgers.start(task, created)
    origins.record(batch, task)
    blobs.tie(batch, task, blob_ids)
    return accepted


def plan_children(
    batch: Batch, parent: TaskRow, children: Sequence[pb.NewChild], results: int
) -> list[PlannedChild]:
    """Check and describe the children without creating them. Raises a NoetaError if any cannot be created.

    `results` counts the events that this append puts ahead of its intent.
    """
    namespace = parent.namespace
    if len(parent.ancestors()) >= TREE_DEPTH:
        raise InvalidRequest(f"Tasks may nest only {TREE_DEPTH} deep")
    spawns = sum(child.by_model for child in children)
    if spawns and batch.tasks.get(namespace, parent.tree_id).spawns + spawns > TREE_SPAWNS:
        raise InvalidRequest(f"Models may spawn only {TREE_SPAWNS} tasks in one tree")
    first = pages.read_created(batch.db, parent)
    inherited = first.config
    planned = []
    for child in children:
        check_agent(batch, namespace, child.agent)
        created = _describe(child, namespace, parent.queue)
        budgets.check_new(batch, namespace, created)
        if child.history_from:
            _follow_line(batch, parent, child, created)
        unwritten = results if child.history_from == parent.id else 0
        _pin_history(batch, namespace, child.task_id, created, unwritten)
        if created.history_from and not child.HasField("say"):
            _inherit_title(created, batch.tasks.get(namespace, created.history_from))
        created.parent_id, created.root_id = parent.id, parent.tree_id
        created.traceparent = checked_traceparent(child.traceparent) or first.traceparent
        _inherit_labels(created, parent)
        if not child.HasField("priority"):
            created.priority = parent.priority
        config = created.config
        config.one_shot = True
        if inherited.HasField("cwd") and not config.HasField("cwd"):
            config.cwd = inherited.cwd
        if inherited.HasField("unattended") and not config.HasField("unattended"):
            config.unattended = inherited.unattended
        planned.append((child, created))
    return planned


def check_child_ids(batch: Batch, namespace: str, children: Sequence[pb.NewChild]) -> None:
    ids = {child.task_id for child in children}
    batch.tasks.load(namespace, ids)
    taken = (
        batch.tasks.find(namespace, task_id) or (namespace, task_id) in batch.tasks.rowless for task_id in ids
    )
    if len(ids) < len(children) or any(taken):
        raise InvalidRequest("children.task_id must be new, and different for each child")


def create_children(batch: Batch, parent: TaskRow, planned: Sequence[PlannedChild]) -> None:
    for child, created in planned:
        say = child.say if child.HasField("say") else None
        task = _start(batch, parent.namespace, child.task_id, created, say, "")
        task.parent_id, task.lineage = parent.id, parent.child_lineage
        ledgers.start(task, created, parent.budgets)
        origins.record(batch, task, by_model=child.by_model)
        queueing.lend_priority(batch, task, parent)
        parent.children += 1
        if child.retry:
            carry_over(batch, batch.tasks.get(parent.namespace, created.history_from), task)
        if child.by_model:
            batch.tasks.get(parent.namespace, parent.tree_id).spawns += 1
    heirs = [child for child, created in planned if created.has_secrets]
    for seq in {child.secrets_seq for child in heirs}:
        ids = [child.task_id for child in heirs if child.secrets_seq == seq]
        secrets.pass_on(batch, (parent.namespace, parent.id), seq, ids)


def plan_successor(batch: Batch, task: TaskRow, items: Sequence[pb.InboxBody]) -> pb.TaskCreated:
    """The first event of the task's successor. Raises the NoetaError that says why it cannot have one."""
    name = task.namespace, successor_id(task.id)
    if batch.tasks.find(*name) or name in batch.tasks.rowless:
        raise InvalidRequest(f"Task {task.id} cannot be continued, since the id {name[1]} is taken")
    for body in items:
        blobs.named_in(batch, task.namespace, body.message)
    created = pages.read_created(batch.db, task)
    for field in (
        "history_from",
        "history_through",
        "dedupe_key",
        "spent",
        "has_secrets",
        "retried_at",
        "title",
    ):
        created.ClearField(field)
    created.first_id = task.line_id
    return created


def create_successor(
    batch: Batch, task: TaskRow, created: pb.TaskCreated, items: Sequence[pb.InboxBody]
) -> TaskRow:
    """`task` has ended. Its successor takes its place in the tree, and under every budget."""
    budgets_above = ledgers.hand_over(task, created)
    successor = _start(batch, task.namespace, successor_id(task.id), created, None, "")
    successor.parent_id, successor.root_id, successor.lineage = task.parent_id, task.root_id, task.lineage
    # A repeated create is compared with this, once the first task has been deleted.
    successor.digest = task.digest
    versions.inherit(successor, task)
    ledgers.start(successor, created, budgets_above)
    origins.record(batch, successor)
    for body in items:
        blobs.tie(batch, successor, blobs.named_in(batch, task.namespace, body.message))
        inbox.add(batch, successor, body)
    parent = batch.tasks.find(task.namespace, task.parent_id) if task.parent_id else None
    if parent is not None:
        parent.children += 1
    return successor


def _follow_line(batch: Batch, parent: TaskRow, child: pb.NewChild, created: pb.TaskCreated) -> None:
    """Make a new attempt start from the newest log of the last one, which a person may have retried."""
    source = successors.lock_newest(batch, parent.namespace, child.history_from)
    if source is None:
        return
    if child.retry:
        created.history_from = source.id
        ledgers.hand_over(source, created)
        mark_as_retry(batch, source, created)
    elif source.parent_id == parent.id and source.id != child.history_from and not source.ended:
        raise TaskLive(f"Task {child.history_from} is still going on, as {source.id}")


def mark_as_retry(batch: Batch, source: TaskRow, created: pb.TaskCreated) -> None:
    created.retried_at = batch.now
    _inherit_title(created, source)
    # The source may have been handed to another agent since it was created.
    created.agent = source.agent


def carry_over(batch: Batch, source: TaskRow, retry: TaskRow) -> None:
    """Give a retry what people have resolved in its history, and what its source never got to read."""
    for item in unknowns.resolutions_for_retry(batch.db, source):
        inbox.add(batch, retry, item.body, by=item.by)
    for item in inbox.read_unread(batch.db, source):
        if item.body.WhichOneof("kind") in ("message", "external"):
            blobs.tie(batch, retry, blobs.named_in(batch, retry.namespace, item.body.message))
            inbox.add(batch, retry, item.body, by=item.by)


def _describe(request: pb.CreateRequest | pb.NewChild, namespace: str, queue: str) -> pb.TaskCreated:
    return pb.TaskCreated(
        agent=request.agent,
        priority=request.priority,
        labels=request.labels or None,
        context_json=request.context_json,
        has_secrets=request.HasField("secrets_seq")
        if isinstance(request, pb.NewChild)
        else bool(request.secrets),
        config=request.config if request.config.ByteSize() else None,
        history_from=request.history_from or None,
        history_through=request.history_through if request.HasField("history_through") else None,
        namespace="" if namespace == _DEFAULT else namespace,
        queue="" if queue == _DEFAULT else queue,
    )


def _inherit_title(created: pb.TaskCreated, source: TaskRow) -> None:
    created.title = (source.title or b"").decode()


def _inherit_labels(created: pb.TaskCreated, source: TaskRow) -> None:
    if source.labels:
        created.labels.update(terms.labels_of(source) | dict(created.labels))
        if len(created.labels) > MOST_LABELS:
            raise TooLarge(f"With those of task {source.id}, there would be more than {MOST_LABELS} labels")


def check_agent(batch: Batch, namespace: str, name: str) -> None:
    if (namespace, name) in batch.known_agents:
        return
    db = batch.db
    if not _AGENT.rows(db, namespace, name):
        names = [known for (known,) in _SOME_AGENTS.rows(db, namespace)]
        listed = ", ".join(names[:_NAMES_SHOWN]) + (", …" if len(names) > _NAMES_SHOWN else "")
        advice = f"the known agents are {listed}" if names else "start one with `noeta runner APP`"
        raise AgentNotFound(f"No runner has registered the agent {name!r}; {advice}")
    batch.known_agents.add((namespace, name))


def _pin_history(
    batch: Batch, namespace: str, task_id: str, created: pb.TaskCreated, unwritten: int = 0
) -> None:
    if not created.history_from:
        return
    source = batch.tasks.get(namespace, created.history_from)
    forks.check_distinct(batch, namespace, task_id, source.key)
    last_seq = source.last_seq + unwritten
    if not created.HasField("history_through"):
        created.history_through = last_seq
    elif not 1 <= created.history_through <= last_seq:
        raise InvalidRequest(f"history_through must be from 1 to {last_seq}, the length of that task's log")


def new_row(batch: Batch, key: int, namespace: str, task_id: str, created: pb.TaskCreated) -> TaskRow:
    queue, one_shot = created.queue or _DEFAULT, created.config.one_shot
    task = TaskRow(key, namespace, task_id, created.agent, queue, one_shot, batch.now)
    task.priority, task.root_id = created.priority, created.root_id or None
    successors.place_in_line(task, created)
    task.title = created.title.encode() or None
    task.labels = terms.encode_labels(created.labels)
    terms.add_task(batch, task, (task.title or b"").decode())
    batch.tasks.add(task)
    return task


def _start(
    batch: Batch, namespace: str, task_id: str, created: pb.TaskCreated, say: pb.Say | None, by: str
) -> TaskRow:
    task = new_row(batch, next(batch.new_keys), namespace, task_id, created)
    task.epoch = retired.first_epoch(batch, namespace)
    if created.history_from:
        source = batch.tasks.get(namespace, created.history_from)
        forks.link(batch, task.key, source.key, created.history_through)
        versions.inherit(task, source)
    logs.write(batch, task, [pb.Event(task_created=created)])
    if say is not None:
        body = pb.InboxBody(message=say)
        inbox.add(batch, task, body, inbox.key_for(body, ""), by)
    elif created.history_from:
        # Only a runner can tell whether the history stops in the middle of a turn.
        lifecycle.make_ready(batch, task)
    return task
