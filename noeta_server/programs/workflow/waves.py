"""A workflow's waves: record the plan, create children in windows, take in their ends, and settle."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from operator import attrgetter
from typing import TypeVar, cast

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import MIB
from noeta_server.kernel.workflow.state import RecordedCall
from noeta_server.kernel.workflow.waves import Standing, Wave, WaveTask, work_of
from noeta_server.programs.workflow.pending import PendingCall
from noeta_server.programs.workflow.results import describe_loss, task_result
from noeta_server.programs.workflow.run import Run, record
from noeta_server.sdk.workflow.requests import WavePlan

_T = TypeVar("_T")
# What one append carries, so that no wave holds up the store's other writes.
_WINDOW_TASKS = 256
_WINDOW_BYTES = MIB
_IDS_AT_ONCE = 10_000


async def record_plan(run: Run, pending: PendingCall) -> None:
    """Record the plan, or the rest of one that a crash cut short. It adopts the spare tasks that it can."""
    plan, tasks = cast(WavePlan, pending.request), run.state.tasks
    number, offset = (
        (pending.call.number, len(_wave(pending.call).task_ids)) if pending.recorded else (run.next_number, 0)
    )
    adopted = _adoptions(run, plan, offset) if tasks.spare else iter(())
    deadline = run.after(plan.opening.policy.deadline_seconds or None)
    while True:
        chunk = pb.WavePlanned(call=number, offset=offset, deadline=deadline)
        chunk.MergeFrom(plan.opening)
        sized = (
            (plan.tasks[index], plan.tasks[index].ByteSize()) for index in range(offset, len(plan.tasks))
        )
        for index, task in enumerate(_window(sized), offset):
            chunk.tasks.append(task)
            chunk.tasks[-1].task_id = next(adopted, "") or derive(
                run.log.task_id, str(run.state.seq), str(index)
            )
        run.stage(wave_planned=chunk)
        offset += len(chunk.tasks)
        if offset >= len(plan.tasks):
            return
        await run.log.commit()


def _adoptions(run: Run, plan: WavePlan, offset: int) -> Iterator[str]:
    """For each task from `offset` on, the id of the spare one that takes its place, or "" for a new one."""
    spares = sorted(run.state.tasks.spares(), key=attrgetter("index"))
    planned = plan.tasks[offset:]
    ids = [""] * len(planned)

    def adopt(candidates: Iterable[WaveTask], likeness: Callable[[pb.PlannedTask], object]) -> None:
        taken, alike = set(ids), defaultdict[object, deque[str]](deque)
        for task in candidates:
            if task.planned.task_id not in taken:
                alike[likeness(task.planned)].append(task.planned.task_id)
        for index, each in enumerate(planned if alike else ()):
            if not ids[index] and (waiting := alike.get(likeness(each))):
                ids[index] = waiting.popleft()

    current = [task for task in spares if not task.superseded]
    # Tasks that differ only in their labels, such as one for each customer, must not swap results.
    adopt(current, lambda task: (work_of(task), frozenset(task.labels.items())))
    adopt(current, work_of)
    # A stand-in has other input, so only its wave and its order there say whose result it holds.
    stand_ins = [task for task in spares if task.standing is Standing.STAND_IN]
    adopt((task for task in stand_ins if task.wave_name == plan.opening.name), attrgetter("agent"))
    adopt(stand_ins, attrgetter("agent"))
    adopt(spares, work_of)
    return iter(ids)


async def take_in_ends(run: Run) -> bool:
    """Deal with the ended tasks of one wave. Return whether there were any."""
    pending = next(filter(None, map(run.outstanding.waves.get, run.state.waves_with_news)), None)
    if pending is None or not _is_planned(pending.call):
        return False
    call, wave = pending.call, _wave(pending.call)
    shortfall = None
    for task in list(run.state.tasks.of(wave, wave.ended)):
        _absorb(run, call, task)
        # A wave that has fallen short takes in the other ends too, or it would count them as cancelled.
        if not shortfall and (shortfall := _verdict(run, call)) == "":
            break
    if shortfall is None:
        run.outstanding.waves_to_feed[call.number] = pending
    else:
        await settle(run, call, shortfall)
    return True


async def feed(run: Run) -> bool:
    """Create the next window of children, from any number of waves. Return whether anything was done."""
    feeding, room = run.outstanding.waves_to_feed, _WINDOW_TASKS
    windows: list[tuple[RecordedCall, list[WaveTask]]] = []
    size = 0
    for pending in list(islice(feeding.values(), _WINDOW_TASKS)):
        call, wave = pending.call, _wave(pending.call)
        if not _is_planned(call):
            await record_plan(run, pending)
            return True
        if (shortfall := _verdict(run, call)) is not None:
            await settle(run, call, shortfall)
            return True
        free = (call.opened.policy.concurrency or len(wave.task_ids)) - len(wave.running)
        queued = run.state.tasks.of(
            wave, wave.queue[wave.dispatched : wave.dispatched + max(min(free, room), 0)]
        )
        if not (window := list(_window((task, task.planned.ByteSize()) for task in queued))):
            del feeding[call.number]
            continue
        windows.append((call, window))
        room -= len(window)
        if room <= 0 or (size := size + sum(task.planned.ByteSize() for task in window)) >= _WINDOW_BYTES:
            break
    if windows and await _dispatch(run, windows):
        # The store does not say whose child it refused, so each wave is tried alone.
        for each in windows:
            if refusal := await _dispatch(run, [each]):
                await settle(run, each[0], refusal, refused=True)
    return bool(windows or feeding)


async def _dispatch(run: Run, windows: Sequence[tuple[RecordedCall, list[WaveTask]]]) -> str:
    """Returns the store's reason if it refuses a child."""
    intent, children = [], []
    for call, tasks in windows:
        dispatched = pb.WaveDispatched(call=call.number)
        for task in tasks:
            children.append(child := _next_attempt(run, task))
            dispatched.attempts.add(
                index=task.index,
                task_id=task.planned.task_id,
                child_id=child.task_id,
                attempt=task.attempt + 1,
            )
        intent.append(record(wave_dispatched=dispatched))
    result = await run.log.commit(intent, children=children)
    return result.detail if result.withheld == pb.WITHHELD_CHILD_REFUSED else ""


def _next_attempt(run: Run, task: WaveTask) -> pb.NewChild:
    planned = task.planned
    child = pb.NewChild(
        task_id=planned.task_id, agent=planned.agent, config=planned.config, labels=planned.labels
    )
    if planned.HasField("priority"):
        child.priority = planned.priority
    if task.child_id:
        child.task_id = derive(run.log.task_id, planned.task_id, str(task.attempt + 1))
        child.history_from, child.retry = task.last_log_id, task.retried
    else:
        child.say.CopyFrom(
            pb.Say(message=text_message(planned.input, pb.ORIGIN_AGENT), when=pb.WHEN_NEXT_TURN)
        )
    return child


def _verdict(run: Run, call: RecordedCall) -> str | None:
    """None while the wave is open; then why it fell short, if it did."""
    wave, policy = _wave(call), call.opened.policy
    size, quorum, lost = len(wave.task_ids), policy.quorum, len(wave.statuses) - wave.done
    if quorum and wave.done >= quorum:
        return ""
    if wave.first_loss is not None and (size - lost < quorum if quorum else not policy.collect):
        first = describe_loss(task_result(run.state, wave, wave.first_loss))
        return f"{lost} of {size} did not succeed, and it needs {quorum}; {first}" if quorum else first
    return "" if len(wave.statuses) == size else None


def _absorb(run: Run, call: RecordedCall, task: WaveTask) -> None:
    status = (task.ended or pb.ChildEnded()).status
    if status == pb.TASK_STATUS_FAILED:
        again = task.failures <= call.opened.policy.retries
    else:
        again = status == pb.TASK_STATUS_CANCELLED and task.dropped
    attempt = pb.TaskAttempt(
        index=task.index, task_id=task.planned.task_id, child_id=task.child_id, attempt=task.attempt
    )
    run.stage(
        wave_task_settled=pb.WaveTaskSettled(
            call=call.number, attempt=attempt, status=status, will_retry=again
        )
    )


async def settle(run: Run, call: RecordedCall, shortfall: str, *, refused: bool = False) -> None:
    wave = _wave(call)
    # If a crash comes between the cancels and the record, the wave settles the same way again.
    await _cancel(run, list(run.state.tasks.of(wave, wave.running)), "its wave settled without it")
    size = len(wave.task_ids)
    coverage = pb.Coverage(
        planned=size, done=wave.done, failed=wave.failed, cancelled=size - wave.done - wave.failed
    )
    settled = pb.WaveSettled(
        call=call.number, name=call.opened.name, coverage=coverage, shortfall=shortfall, refused=refused
    )
    run.stage(wave_settled=settled)


async def drop(run: Run, tasks: Sequence[WaveTask]) -> None:
    """Stop tasks that the code no longer plans. One that is planned again later goes on from its log."""
    for start in range(0, len(tasks), _IDS_AT_ONCE):
        some = tasks[start : start + _IDS_AT_ONCE]
        await _cancel(run, some, "its workflow no longer plans it")
        run.stage(tasks_dropped=pb.TasksDropped(task_ids=[task.planned.task_id for task in some]))


async def _cancel(run: Run, tasks: Sequence[WaveTask], reason: str) -> None:
    """The last window of cancels is left to share the next append."""
    body = pb.InboxBody(cancel=pb.Cancel(reason=reason))
    for task in tasks:
        if len(run.log.posts) >= _WINDOW_TASKS:
            await run.log.commit()
        run.log.posts.append(pb.NewPost(task_id=task.child_id, body=body, dedupe_key="child:dropped"))


def _wave(call: RecordedCall) -> Wave:
    assert call.wave is not None
    return call.wave


def _is_planned(call: RecordedCall) -> bool:
    return bool(len(_wave(call).task_ids) == call.opened.size)


def _window(sized: Iterable[tuple[_T, int]]) -> Iterator[_T]:
    room = _WINDOW_BYTES
    for count, (item, size) in enumerate(islice(sized, _WINDOW_TASKS)):
        if (room := room - size) < 0 and count:
            return
        yield item
