"""Why a task is where it is, in words for an operator."""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice

from sqlalchemy import Connection, func, select

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_client.contract.text import clip
from noeta_client.contract.waits import awaited_signal, awaited_wave
from noeta_client.errors import UnreadableLog
from noeta_client.operations.blocks import blocked_finding
from noeta_server.store.db.statements import unindexed
from noeta_server.store.db.tables import tasks
from noeta_server.store.queries import failures, version_waits
from noeta_server.store.tasks import blocks, spending
from noeta_server.store.tasks.delivery import pending
from noeta_server.store.tasks.limits import reports
from noeta_server.store.tasks.placement import eligibility, suspects
from noeta_server.store.tasks.records import pages, successors
from noeta_server.store.txn.rows import TaskRow, below

_MOST_FINDINGS = 20
_SAMPLE = 100
_TAIL_EVENTS = 16
_QUOTE_CHARS = 300
# A finding: its kind, a description of the situation, and what the operator can do about it.
_Said = tuple[pb.FindingKind.ValueType, str, str]


def explain(db: Connection, namespace: str, task_id: str, fleet: eligibility.Fleet) -> pb.ExplainResponse:
    top, now = successors.read_newest(db, namespace, task_id), fleet.now
    explainer = _Explainer(db, now, fleet)
    own = list(explainer.findings(top))
    requests, _ = pending.read_page(db, pending.open_in(namespace, top), _MOST_FINDINGS)
    others = [_request(each, now) for each in requests]
    for task in _live_descendants(db, top) if top.children else ():
        others += [each for each in explainer.findings(task) if each.kind != pb.FINDING_KIND_CHILDREN]
    others += islice(failures.unknown_outcomes(db, top, _MOST_FINDINGS), _MOST_FINDINGS)
    others.sort(key=lambda finding: (finding.task_id != top.id, _urgency(finding.kind)))
    return pb.ExplainResponse(findings=list(islice(_each_limit_once([*own, *others]), _MOST_FINDINGS)))


def _each_limit_once(findings: list[pb.Finding]) -> Iterator[pb.Finding]:
    """A whole wave may be in one line, and the first of its tasks speaks for the rest."""
    said = set()
    for finding in findings:
        if finding.kind == pb.FINDING_KIND_LIMIT:
            if finding.text in said:
                continue
            said.add(finding.text)
        yield finding


def _urgency(kind: pb.FindingKind.ValueType) -> int:
    return 0 if kind == pb.FINDING_KIND_BLOCKED else kind


def _live_descendants(db: Connection, top: TaskRow) -> list[TaskRow]:
    live = below(top).where(tasks.c.status < pb.TASK_STATUS_DONE, tasks.c.key != top.key)
    queries = (
        live.order_by(tasks.c.key).limit(_SAMPLE),
        spending.stalled_below(top).limit(1),
        blocks.blocked_below(top).limit(_MOST_FINDINGS),
    )
    return list(
        {
            row.key: TaskRow(*row) for query in queries for row in db.execute(query) if row.key != top.key
        }.values()
    )


def _request(request: pb.PendingRequest, now: float) -> pb.Finding:
    names = shlex.join([request.task_id, request.request_id])
    waited = f"{request.agent} has waited {_span(now - request.opened_at)} for"
    if request.on == pb.WAIT_ON_QUESTION:
        text = f"{waited} an answer to: {clip(request.prompt, _QUOTE_CHARS)}"
        remedy = (
            f"noeta answer {shlex.quote(request.task_id)} --request {shlex.quote(request.request_id)} ANSWER"
        )
        return pb.Finding(task_id=request.task_id, kind=pb.FINDING_KIND_QUESTION, text=text, remedy=remedy)
    text = (
        f"{waited} an approval: {clip(request.prompt, _QUOTE_CHARS)} {clip(request.input_json, _QUOTE_CHARS)}"
    )
    if request.HasField("deadline"):
        text += f" It is denied in {_span(request.deadline - now)}."
    remedy = f"noeta approve {names}, or noeta deny {names}"
    return pb.Finding(task_id=request.task_id, kind=pb.FINDING_KIND_APPROVAL, text=text, remedy=remedy)


class _Explainer:
    def __init__(self, db: Connection, now: float, fleet: eligibility.Fleet) -> None:
        self._db, self._now, self._fleet = db, now, fleet

    def findings(self, task: TaskRow) -> Iterator[pb.Finding]:
        for kind, text, remedy in self._said(task):
            yield pb.Finding(task_id=task.id, kind=kind, text=text, remedy=remedy)

    def _said(self, task: TaskRow) -> Iterator[_Said]:
        if task.ended:
            yield self._ended(task)
        elif blocked := blocks.summary(task):
            finding = blocked_finding(blocked)
            if more := version_waits.while_blocked(self._fleet, task):
                finding.text = f"{finding.text.rstrip('.')}.{more}"
            yield finding.kind, finding.text, finding.remedy
        elif task.status == pb.TASK_STATUS_WAITING:
            yield from self._waiting(task)
        elif limit := reports.awaited_by(self._db, task, self._now):
            yield pb.FINDING_KIND_LIMIT, *limit
        elif task.runner_id is None:
            yield self._unclaimed(task) or self._queued(task)
        elif task.lease_expired(self._now):
            text = f"The lease of runner {task.runner_id} ran out {self._ago(task.lease_until or 0)}."
            yield pb.FINDING_KIND_RUNNER_LOST, f"{text} Any runner that hosts its agent takes it over.", ""
            yield from filter(None, [self._unclaimed(task)])
        else:
            yield self._running(task)

    def _ended(self, task: TaskRow) -> _Said:
        cause = f": {task.error.decode()}" if task.error else "."
        text = f"It ended {status_word(task.status)} {self._ago(self._tail(task, 1)[-1].at)}{cause}"
        if task.status == pb.TASK_STATUS_FAILED:
            obstacle, remedy = failures.way_on(self._db, task)
            return pb.FINDING_KIND_ENDED, f"{text.removesuffix('.')}.{obstacle}" if obstacle else text, remedy
        return pb.FINDING_KIND_ENDED, text, ""

    def _unclaimed(self, task: TaskRow) -> _Said | None:
        """Return a finding if no live runner will take the task."""
        if self._fleet.takers(task):
            return None
        if task.refused_at is not None:
            text = f"It was handed back {self._ago(task.refused_at)}: {eligibility.refusal(self._db, task)}."
            return (
                pb.FINDING_KIND_NO_RUNNER,
                text,
                f"{version_waits.start_runner(task)} with code that can run it",
            )
        if found := version_waits.no_taker(self._fleet, task):
            return pb.FINDING_KIND_NO_RUNNER, *found
        text = f"No live runner hosts the agent {task.agent!r} on the queue {task.queue!r}."
        remedy = version_waits.start_runner(task)
        if task.cancelled and not task.forced:
            remedy += f", or noeta cancel {shlex.quote(task.id)} --force to end it with no clean-up"
        return pb.FINDING_KIND_NO_RUNNER, text, remedy

    def _queued(self, task: TaskRow) -> _Said:
        text = f"It became ready {self._ago(task.ready_at or self._now)}, and waits for room on a runner."
        text += version_waits.only_takers(self._fleet, task)
        if task.takeovers >= suspects.SUSPECT:
            text += f" It has lost {task.takeovers} runners in a row, so it runs apart from healthy tasks."
        return pb.FINDING_KIND_QUEUED, text, f"{version_waits.start_runner(task)} adds a runner"

    def _running(self, task: TaskRow) -> _Said:
        holder, tail = f"Runner {task.runner_id} holds it", self._tail(task, _TAIL_EVENTS)
        cancel = " A cancel is on its way." if task.cancelled else ""
        last, since = tail[-1].event, _span(self._now - tail[-1].at)
        if last.extension_recorded.core.HasField("retry"):
            return pb.FINDING_KIND_RETRY, f"{holder}, and {self._retrying(tail[-1])}{cancel}", ""
        finished = {each.event.tool_finished.result.call_id for each in tail}
        started = (each.event.tool_started.call for each in tail if each.event.HasField("tool_started"))
        if last.HasField("model_called"):
            doing = f", and has waited {since} for the model {last.model_called.model}"
        elif names := [call.name for call in started if call.id not in finished]:
            doing = f", and has been running {', '.join(dict.fromkeys(names))} for {since}"
        elif step := last.extension_recorded.workflow.step_started.name:
            doing = f", and has been running the step {step!r} for {since}"
        else:
            doing = f"; its last event was {since} ago"
        return pb.FINDING_KIND_RUNNING, f"{holder}{doing}.{cancel}", ""

    def _waiting(self, task: TaskRow) -> Iterator[_Said]:
        """Describe a waiting task. Its open requests get findings of their own elsewhere."""
        waiting = self._tail(task, 1)[-1].event.waiting
        on = task.waiting_on
        wakes = "" if task.wake_at is None else f" It wakes by itself in {_span(task.wake_at - self._now)}."
        if task.stalled:
            text, _, remedy = task.stalled.decode().partition("; ")
            yield pb.FINDING_KIND_BUDGET, f"{text}.", remedy
        elif on == pb.WAIT_ON_EXTERNAL:
            name = awaited_signal(waiting) or "NAME"
            yield (
                pb.FINDING_KIND_SIGNAL,
                f"It waits for the signal {name!r}.{wakes}",
                f"noeta signal {shlex.quote(task.id)} {shlex.quote(name)}",
            )
        elif on == pb.WAIT_ON_CHILDREN:
            yield pb.FINDING_KIND_CHILDREN, f"It waits for {self._children(task, waiting)}.{wakes}", ""
        elif on == pb.WAIT_ON_TIMER and (failed_try := self._awaited_retry(task)):
            yield pb.FINDING_KIND_RETRY, f"It holds no runner, and {self._retrying(failed_try)}", ""
        elif on == pb.WAIT_ON_TIMER or (on == pb.WAIT_ON_INPUT and task.one_shot and wakes):
            yield pb.FINDING_KIND_TIMER, f"It waits for a timer.{wakes}", ""
        elif on == pb.WAIT_ON_INPUT:
            text, remedies = f"It waits for a message.{wakes}", [f"noeta send {shlex.quote(task.id)} TEXT"]
            if task.error:
                text += f" Its last turn failed: {task.error.decode()}"
                remedies.insert(0, failures.way_on(self._db, task)[1])
            yield pb.FINDING_KIND_INPUT, text, ", or ".join(dict.fromkeys(remedies))
        if task.runner_id is not None:
            yield pb.FINDING_KIND_RUNNING, f"Runner {task.runner_id} holds it for work in the background.", ""
        elif task.wake_at is not None and task.wake_at <= self._now:
            yield from filter(None, [self._unclaimed(task)])

    def _awaited_retry(self, task: TaskRow) -> pb.Recorded | None:
        """The record of the failed try whose wait ends when the task wakes."""
        tail = reversed(self._tail(task, _TAIL_EVENTS))
        return next(
            (each for each in tail if each.event.extension_recorded.core.retry.until == task.wake_at), None
        )

    def _retrying(self, failed_try: pb.Recorded) -> str:
        retry = failed_try.event.extension_recorded.core.retry
        due = retry.until or failed_try.at + retry.delay
        at = datetime.fromtimestamp(due, UTC).strftime("%H:%M:%S UTC")
        then = f"tries again in {_span(due - self._now)}, at {at}" if due > self._now else "is trying again"
        what = f"call {retry.call_id}" if retry.call_id else "the model call"
        return f"{then}. Try {retry.attempt} of {what} failed: {clip(retry.error, _QUOTE_CHARS)}"

    def _children(self, task: TaskRow, waiting: pb.Waiting) -> str:
        if wave := awaited_wave(waiting):
            return f"the wave {wave.name!r}, with {wave.settled} of {wave.planned} tasks settled"
        live = select(func.count()).where(
            tasks.c.parent_id == task.id,
            unindexed(tasks.c.namespace) == task.namespace,
            tasks.c.status < pb.TASK_STATUS_DONE,
        )
        return f"{self._db.scalar(live)} of its children"

    def _tail(self, task: TaskRow, count: int) -> list[pb.Recorded]:
        found: list[pb.Recorded] = []
        after = max(task.last_seq - count, 0)
        try:
            while page := pages.read_events(self._db, task, after).events:
                found += page
                after = page[-1].seq
        except UnreadableLog:
            return [pb.Recorded(at=task.updated_at)]
        return found

    def _ago(self, at: float) -> str:
        return f"{_span(self._now - at)} ago"


def _span(seconds: float) -> str:
    for unit, size in (("d", 86_400), ("h", 3_600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"
