"""What a run's log says of its waves and their tasks. Each change costs the same in a wave of any size."""

import enum
import hashlib
from collections.abc import Iterable, Iterator

import msgspec

from noeta_client import v1 as pb


class Standing(enum.IntEnum):
    """What a replay may do about a task whose wave is void, when it plans other input for the same agent."""

    # Nothing, until it is known whether the task changed anything.
    UNCHECKED = 0
    # Start a new task. The old one changed nothing, or a person said so.
    REPLACEABLE = 1
    # Use this task in place of the new one, as a person chose.
    STAND_IN = 2


class WaveTask(msgspec.Struct, array_like=True):
    """One task through all its attempts. It outlives a void wave, so that a later plan can adopt it."""

    planned: pb.PlannedTask
    # The number of the call whose wave it is in, and its place there. The number is 0 once that is void.
    call: int = 0
    index: int = 0
    child_id: str = ""
    attempt: int = 0
    failures: int = 0
    ended: pb.ChildEnded | None = None
    # The run itself stopped this attempt, so going on with it uses up no retry.
    dropped: bool = False
    standing: Standing = Standing.UNCHECKED
    # Its next attempt carries the permission of a person's retry.
    retried: bool = False
    wave_name: str = ""

    @property
    def live(self) -> bool:
        return bool(self.child_id) and self.ended is None

    @property
    def superseded(self) -> bool:
        """Another task was let take its place before it was done, so going on with it is like a new start."""
        done = self.ended is not None and self.ended.status == pb.TASK_STATUS_DONE
        return self.standing is Standing.REPLACEABLE and not done

    @property
    def last_log_id(self) -> str:
        """The newest log of its present attempt, which differs from the child's if that continued as new."""
        return (self.ended.last_id if self.ended is not None else "") or self.child_id


class Wave(msgspec.Struct):
    """Until it settles, each task with no status is in one of `queue`, `running` and `ended`, by index."""

    task_ids: list[str] = []
    # Tasks wait here for their next attempt. Those ahead of `dispatched` have had it.
    queue: list[int] = []
    dispatched: int = 0
    # These two are ordered sets.
    running: dict[int, None] = {}
    ended: dict[int, None] = {}
    statuses: dict[int, int] = {}
    done: int = 0
    failed: int = 0
    first_loss: int | None = None
    settled: pb.WaveSettled | None = None

    def place(self, task: WaveTask) -> None:
        if task.live:
            self.running[task.index] = None
        elif task.child_id:
            self.running.pop(task.index, None)
            self.ended[task.index] = None
        else:
            self.queue.append(task.index)

    def wait_again(self, task: WaveTask) -> None:
        """Forget how a task ended, since a person has retried it."""
        index = task.index
        self.ended.pop(index, None)
        self.queue[self.dispatched :] = [each for each in self.queue[self.dispatched :] if each != index]
        self.failed -= self.statuses.pop(index, None) == pb.TASK_STATUS_FAILED
        losses = (each for each, status in self.statuses.items() if status != pb.TASK_STATUS_DONE)
        self.first_loss = next(losses, None)
        self.running[index] = None

    def absorb(self, settled: pb.WaveTaskSettled) -> None:
        index, status = settled.attempt.index, settled.status
        del self.ended[index]
        if settled.will_retry:
            self.queue.append(index)
            return
        self.statuses[index] = status
        self.done += status == pb.TASK_STATUS_DONE
        self.failed += status == pb.TASK_STATUS_FAILED
        if status != pb.TASK_STATUS_DONE and self.first_loss is None:
            self.first_loss = index


class WaveTasks(msgspec.Struct):
    """Every task that a run has planned."""

    by_id: dict[str, WaveTask] = {}
    # The id of the task that each live child is an attempt of.
    by_child: dict[str, str] = {}
    # The ids of the started tasks of void waves, by their work, as ordered sets.
    spare: dict[bytes, dict[str, None]] = {}

    def of(self, wave: Wave, indexes: Iterable[int] | None = None) -> Iterator[WaveTask]:
        ids = wave.task_ids if indexes is None else (wave.task_ids[index] for index in indexes)
        return (self.by_id[task_id] for task_id in ids)

    def spares(self) -> Iterator[WaveTask]:
        return (self.by_id[task_id] for ids in self.spare.values() for task_id in ids)

    def plan(self, call: int, wave: Wave, planned: pb.WavePlanned) -> None:
        for each in planned.tasks:
            if task := self.by_id.get(each.task_id):
                same_work = self.spare[work := work_of(task.planned)]
                del same_work[each.task_id]
                if not same_work:
                    del self.spare[work]
                task.planned, task.standing = each, Standing.UNCHECKED
            else:
                task = self.by_id[each.task_id] = WaveTask(each)
            task.call, task.wave_name, task.index = call, planned.name, len(wave.task_ids)
            wave.task_ids.append(each.task_id)
            wave.place(task)

    def dispatch(self, wave: Wave, attempt: pb.TaskAttempt) -> None:
        task = self.by_id[task_id := wave.task_ids[attempt.index]]
        task.child_id, task.attempt, task.ended, task.dropped = attempt.child_id, attempt.attempt, None, False
        self.by_child[task.child_id], task.retried = task_id, False
        wave.dispatched += 1
        wave.place(task)

    def end(self, ended: pb.ChildEnded) -> WaveTask | None:
        if task := self.by_id.get(self.by_child.pop(ended.child_id, "")):
            task.ended = ended
            task.failures += ended.status == pb.TASK_STATUS_FAILED
        return task

    def settle(self, wave: Wave, settled: pb.WaveSettled) -> None:
        for task in self.of(wave, wave.running):
            task.dropped = True
        wave.settled, wave.queue, wave.dispatched, wave.running, wave.ended = settled, [], 0, {}, {}

    def set_aside(self, wave: Wave, standing: Standing) -> None:
        for task in self.of(wave):
            task.call, task.standing = 0, standing
            if task.child_id:
                self.spare.setdefault(work_of(task.planned), {})[task.planned.task_id] = None

    def rule_on(self, agents: Iterable[str], standing: Standing) -> None:
        names = set(agents)
        for task in self.spares() if names else ():
            if task.planned.agent in names and task.standing is Standing.UNCHECKED:
                task.standing = standing

    def orphan(self) -> None:
        """The run is a fork, to which the children of its source do not report."""
        self.by_child.clear()
        for task in self.by_id.values():
            task.retried = False
            if task.live:
                task.ended = pb.ChildEnded(child_id=task.child_id, status=pb.TASK_STATUS_CANCELLED)
            if task.ended is not None and task.ended.status != pb.TASK_STATUS_DONE:
                task.dropped, task.failures = True, 0


def work_of(task: pb.PlannedTask) -> bytes:
    """Equal for two tasks that are the same work: the same agent, input and config."""
    work = pb.PlannedTask(agent=task.agent, input=task.input, config=task.config)
    return hashlib.sha256(work.SerializeToString(deterministic=True)).digest()[:16]
