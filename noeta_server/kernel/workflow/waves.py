"""What a run's log says of its waves and their tasks. Each change costs the same in a wave of any size."""

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from noeta_client import v1 as pb
from noeta_client.codec.enums import status_word
from noeta_server.sdk.workflow.results import TaskResult

# What makes two tasks the same work.
Work = tuple[str, str, bytes]


def work_of(task: pb.PlannedTask) -> Work:
    return task.agent, task.input, task.config.SerializeToString(deterministic=True)


@dataclass(eq=False)
class Execution:
    """One task through all its attempts. It outlives a void wave, so that a later plan can adopt it."""

    planned: pb.PlannedTask
    child_id: str = ""
    attempt: int = 0
    failures: int = 0
    ended: pb.ChildEnded | None = None
    # The run itself stopped this attempt, so going on with it uses up no retry.
    dropped: bool = False
    wave: "Wave | None" = None
    index: int = 0

    @property
    def live(self) -> bool:
        return bool(self.child_id) and self.ended is None


class Executions:
    def __init__(self) -> None:
        self.by_id: dict[str, Execution] = {}
        self.by_child: dict[str, Execution] = {}
        # Those of void waves, by id, in plan order.
        self.spare: defaultdict[Work, dict[str, Execution]] = defaultdict(dict)

    def adopt(self, planned: pb.PlannedTask) -> Execution:
        if known := self.by_id.get(planned.task_id):
            del self.spare[work_of(planned)][planned.task_id]
        return known or self.by_id.setdefault(planned.task_id, Execution(planned))

    def set_aside(self, tasks: Iterable[Execution]) -> None:
        """Called for the newest void wave first, so each goes ahead of those already here."""
        started: defaultdict[Work, dict[str, Execution]] = defaultdict(dict)
        for task in tasks:
            task.wave = None
            if task.child_id:
                started[work_of(task.planned)][task.planned.task_id] = task
        for work, found in started.items():
            self.spare[work] = found | self.spare[work]

    def leftovers(self) -> list[Execution]:
        return [
            task for found in self.spare.values() for task in found.values() if task.live and not task.dropped
        ]

    def end(self, ended: pb.ChildEnded) -> None:
        if task := self.by_child.pop(ended.child_id, None):
            task.ended = ended
            task.failures += ended.status == pb.TASK_STATUS_FAILED
            if task.wave is not None and task.index in task.wave.running:
                task.wave.place(task)

    def orphan(self) -> None:
        self.by_child.clear()
        for task in self.by_id.values():
            if task.child_id and (task.ended is None or task.ended.status != pb.TASK_STATUS_DONE):
                task.ended = pb.ChildEnded(child_id=task.child_id, status=pb.TASK_STATUS_CANCELLED)
                task.dropped, task.failures = True, 0


class Wave:
    """Until it settles, each task with no result is in one of `waiting`, `running` and `ended`, by index."""

    def __init__(self, executions: Executions) -> None:
        self._executions = executions
        self.tasks: list[Execution] = []
        self.waiting: OrderedDict[int, Execution] = OrderedDict()
        self.running: OrderedDict[int, Execution] = OrderedDict()
        self.ended: OrderedDict[int, Execution] = OrderedDict()
        self.results: dict[int, TaskResult] = {}
        self.counts: Counter[str] = Counter()
        self.first_loss: TaskResult | None = None
        self.settled: pb.WaveSettled | None = None

    @property
    def succeeded(self) -> bool:
        return self.settled is not None and not self.settled.shortfall

    def plan(self, planned: Iterable[pb.PlannedTask]) -> None:
        for each in planned:
            task = self._executions.adopt(each)
            task.wave, task.index = self, len(self.tasks)
            self.tasks.append(task)
            self.place(task)

    def place(self, task: Execution) -> None:
        self.running.pop(task.index, None)
        (self.running if task.live else self.ended if task.child_id else self.waiting)[task.index] = task

    def dispatch(self, attempt: pb.TaskAttempt) -> None:
        task = self.waiting.pop(attempt.index)
        task.child_id, task.attempt, task.ended, task.dropped = attempt.child_id, attempt.attempt, None, False
        self._executions.by_child[task.child_id] = task
        self.place(task)

    def absorb(self, settled: pb.WaveTaskSettled) -> None:
        task = self.ended.pop(settled.attempt.index)
        if settled.will_retry:
            self.waiting[task.index] = task
            return
        ended = task.ended or pb.ChildEnded()
        result = TaskResult(
            task.child_id, status_word(settled.status), ended.answer, ended.error, task.attempt
        )
        self.results[task.index] = result
        self.counts[result.status] += 1
        if result.status != "done":
            self.first_loss = self.first_loss or result

    def settle(self, settled: pb.WaveSettled) -> None:
        self.settled = settled
        for task in self.running.values():
            task.dropped = True
        for task in self.tasks:
            if task.index not in self.results:
                self.results[task.index] = TaskResult(
                    task.child_id, "cancelled", "", "the wave settled without it", task.attempt
                )
        for unfinished in (self.waiting, self.running, self.ended):
            unfinished.clear()
