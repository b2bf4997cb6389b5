"""`ctx.wave`: record the plan, create children in windows, take in their ends, and settle."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.keys import derive
from noeta_client.contract.limits import MIB
from noeta_client.contract.text import clip
from noeta_server.kernel.workflow.state import key_of
from noeta_server.kernel.workflow.waves import Execution, Wave, Work, work_of
from noeta_server.programs.workflow.run import Reply, Run, deadline_of, record, waiting
from noeta_server.sdk.workflow.results import WaveFailed, WaveResults

_T = TypeVar("_T")
# What one append carries, so that no wave holds up the store's other writes.
_WINDOW_TASKS = 256
_WINDOW_BYTES = MIB
# A Waiting is written at every wake, so it names only the oldest children.
_IDS_SHOWN = 20


class RunWave:
    def __init__(self, name: str, tasks: Sequence[pb.PlannedTask], policy: pb.WavePolicy) -> None:
        self._tasks, self._policy = tasks, policy
        digest = hashlib.sha256()
        for part in (policy, *tasks):
            data = part.SerializeToString(deterministic=True)
            digest.update(len(data).to_bytes(4) + data)
        self._plan = pb.WavePlanned(name=name, digest=digest.hexdigest()[:32], size=len(tasks), policy=policy)

    async def advance(self, run: Run) -> Reply | pb.Waiting | None:
        entry = run.entry(key_of(self._plan))
        if entry is None or len(entry.result.tasks) < len(self._tasks):
            await self._record_plan(run, len(entry.result.tasks) if entry else 0)
            return None
        wave: Wave = entry.result
        if wave.settled is not None:
            return self._reply(wave, wave.settled)
        while (shortfall := self._verdict(wave)) is None and wave.ended:
            self._absorb(run, next(iter(wave.ended.values())))
        deadline = deadline_of(entry.opened)
        if shortfall is None and run.is_past(deadline):
            shortfall = f"its deadline of {self._policy.deadline_seconds:g} s passed"
        if shortfall is not None:
            await self._settle(run, wave, shortfall)
        elif (
            wave.waiting and (room := (self._policy.concurrency or len(self._tasks)) - len(wave.running)) > 0
        ):
            await self._dispatch(run, wave, room)
        else:
            ids = [task.child_id for task in islice(wave.running.values(), _IDS_SHOWN)]
            detail = {"wave": self._plan.name, "planned": len(wave.tasks), "settled": len(wave.results)}
            return waiting(pb.WAIT_ON_CHILDREN, deadline, detail, ids)
        return None

    async def _record_plan(self, run: Run, offset: int) -> None:
        chunk = pb.WavePlanned(offset=offset, deadline=run.after(self._policy.deadline_seconds or None))
        chunk.MergeFrom(self._plan)
        spare: dict[Work, Iterator[str]] = {}
        sized = (
            (self._tasks[index], self._tasks[index].ByteSize()) for index in range(offset, len(self._tasks))
        )
        for index, task in enumerate(_window(sized), offset):
            work = work_of(task)
            reusable = spare.setdefault(work, iter(run.journal.executions.spare.get(work, ())))
            chunk.tasks.append(task)
            chunk.tasks[-1].task_id = next(reusable, "") or derive(
                run.log.task_id, str(run.log.state.seq), str(index)
            )
        run.stage(wave_planned=chunk)
        if offset + len(chunk.tasks) < len(self._tasks):
            await run.log.commit()

    def _verdict(self, wave: Wave) -> str | None:
        """None while it is open; then why it fell short, if it did."""
        size, quorum, done = len(self._tasks), self._policy.quorum, wave.counts["done"]
        lost, loss = len(wave.results) - done, wave.first_loss
        if quorum and done >= quorum:
            return ""
        if loss is not None and (size - lost < quorum if quorum else not self._policy.collect):
            first = f"task {loss.task_id} ended {loss.status}: {clip(loss.error, 1_000)}"
            return f"{lost} of {size} did not succeed, and it needs {quorum}; {first}" if quorum else first
        return "" if len(wave.results) == size else None

    def _absorb(self, run: Run, task: Execution) -> None:
        status = (task.ended or pb.ChildEnded()).status
        if status == pb.TASK_STATUS_FAILED:
            again = task.failures <= self._policy.retries
        else:
            again = status == pb.TASK_STATUS_CANCELLED and task.dropped
        attempt = pb.TaskAttempt(
            index=task.index, task_id=task.planned.task_id, child_id=task.child_id, attempt=task.attempt
        )
        run.stage(wave_task_settled=pb.WaveTaskSettled(attempt=attempt, status=status, will_retry=again))

    async def _dispatch(self, run: Run, wave: Wave, room: int) -> None:
        dispatched, children = pb.WaveDispatched(), []
        for task in _window((task, task.planned.ByteSize()) for task in islice(wave.waiting.values(), room)):
            planned, attempt = task.planned, task.attempt + 1
            child = pb.NewChild(task_id=planned.task_id, agent=planned.agent, config=planned.config)
            if task.child_id:
                child.task_id, child.history_from = (
                    derive(run.log.task_id, planned.task_id, str(attempt)),
                    task.child_id,
                )
            else:
                child.say.CopyFrom(
                    pb.Say(message=text_message(planned.input, pb.ORIGIN_AGENT), when=pb.WHEN_NEXT_TURN)
                )
            children.append(child)
            dispatched.attempts.add(
                index=task.index, task_id=planned.task_id, child_id=child.task_id, attempt=attempt
            )
        result = await run.log.commit([record(wave_dispatched=dispatched)], children=children)
        if result.withheld == pb.WITHHELD_CHILD_REFUSED:
            await self._settle(run, wave, result.detail, refused=True)

    async def _settle(self, run: Run, wave: Wave, shortfall: str, *, refused: bool = False) -> None:
        # If a crash comes between the cancels and the record, the wave settles the same way again.
        await cancel_all(run, list(wave.running.values()), "its wave settled without it")
        size, done, failed = len(self._tasks), wave.counts["done"], wave.counts["failed"]
        coverage = pb.Coverage(planned=size, done=done, failed=failed, cancelled=size - done - failed)
        run.stage(
            wave_settled=pb.WaveSettled(
                name=self._plan.name, coverage=coverage, shortfall=shortfall, refused=refused
            )
        )

    def _reply(self, wave: Wave, settled: pb.WaveSettled) -> Reply:
        results = WaveResults((wave.results[index] for index in range(len(self._tasks))), settled.coverage)
        if settled.refused or (settled.shortfall and not self._policy.collect):
            return Reply(error=WaveFailed(f"wave {settled.name!r}: {settled.shortfall}", results))
        return Reply(results)


async def cancel_all(run: Run, tasks: Sequence[Execution], reason: str) -> None:
    """The last window of cancels is left to share the next append."""
    body = pb.InboxBody(cancel=pb.Cancel(reason=reason))
    for task in tasks:
        if len(run.log.posts) >= _WINDOW_TASKS:
            await run.log.commit()
        run.log.posts.append(pb.NewPost(task_id=task.child_id, body=body, dedupe_key="child:dropped"))


def _window(sized: Iterable[tuple[_T, int]]) -> Iterator[_T]:
    room = _WINDOW_BYTES
    for count, (item, size) in enumerate(islice(sized, _WINDOW_TASKS)):
        if (room := room - size) < 0 and count:
            return
        yield item
