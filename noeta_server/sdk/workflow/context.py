"""What a workflow calls. Each call is checked here, and carried out by the runner."""

import functools
import hashlib
import math
from collections.abc import Awaitable, Callable, Generator, Iterable, Mapping
from itertools import islice
from typing import Any, Literal

import msgspec

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.contract import non_finite
from noeta_client.contract.limits import WAVE_TASKS
from noeta_client.contract.sizes import check_bytes
from noeta_client.contract.text import checked_json, clean, clip, to_json
from noeta_server.programs.workflow.run import Command
from noeta_server.programs.workflow.steps import Step
from noeta_server.programs.workflow.waits import Approve, SideEffect, Signal, Sleep
from noeta_server.programs.workflow.waves import RunWave
from noeta_server.sdk.agent import Agent, check_name
from noeta_server.sdk.workflow.results import Approval, TaskResult, WaveResults

_PROMPT_CHARS = 2_000


class Task:
    """A task to put in a wave. Awaiting it runs it alone, and returns its result however it ends."""

    def __init__(self, context: "WorkflowContext", planned: pb.PlannedTask) -> None:
        self._context, self.planned = context, planned

    def __await__(self) -> Generator[Any, None, TaskResult]:
        results = yield from self._context.wave(self.planned.agent, [self], on_failure="collect").__await__()
        return results[0]


class WorkflowContext:
    """Await one call at a time, from the workflow's own code. Times are in seconds."""

    def __init__(self, task_id: str, call: Callable[[Command], Awaitable[Any]]) -> None:
        self.task_id = task_id
        self._call = call
        self._step: Step | None = None

    @property
    def idempotency_key(self) -> str:
        """Inside a step's function: the same on every start of that step, and on no other."""
        if self._step is None or not self._step.idempotency_key:
            raise RuntimeError("ctx.idempotency_key is only known inside the function of a ctx.step")
        return self._step.idempotency_key

    async def now(self) -> float:
        """The store's clock, read once and the same on every replay."""
        return float(await self._call(SideEffect("now")))

    async def random(self) -> float:
        """From 0 up to 1, drawn once and the same on every replay."""
        return float(await self._call(SideEffect("random")))

    async def sleep(self, seconds: float) -> None:
        await self._call(Sleep(_seconds(max(seconds, 0), "sleep")))

    async def signal(self, name: str, *, timeout: float | None = None) -> Any:
        """The data of the oldest unused signal of this name. Raises TimeoutError."""
        check_name(name)
        return await self._call(Signal(name, _timeout(timeout)))

    async def approval(
        self, prompt: str, data: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Approval:
        """Wait for a person to allow or deny. They are shown `data`; a timeout denies."""
        shown = checked_json(to_json(data or {}))
        check_bytes(len(shown.encode()), "the approval's data")
        request = Approve(clip(clean(prompt), _PROMPT_CHARS), shown, _timeout(timeout))
        approval: Approval = await self._call(request)
        return approval

    async def step(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        retry_safe: bool = False,
        timeout: float | None = None,
        **kwargs: Any,
    ) -> Any:
        """Call a def or async def once, and return its result as JSON gives it back. Raises StepFailed."""
        check_name(name)
        step = Step(
            name,
            _digest([args, kwargs]),
            functools.partial(function, *args, **kwargs),
            retry_safe,
            _timeout(timeout),
        )
        outer, self._step = self._step, step
        try:
            return await self._call(step)
        finally:
            self._step = outer

    def task(self, agent: "str | Agent | Any", text: str, *, config: Mapping[str, Any] | None = None) -> Task:
        """Describe a task for an agent or a workflow, given by name or as itself."""
        name = agent if isinstance(agent, str) else agent.name
        check_name(name)
        if not isinstance(text, str) or not text.strip():
            raise ValueError(f"a task for {name} needs some text as its input, not {text!r}")
        planned = pb.PlannedTask(
            agent=name,
            input=clean(text),
            config=codec.from_builtins(config, pb.TaskConfig) if config else None,
        )
        check_bytes(planned.ByteSize(), f"the task for {name}")
        return Task(self, planned)

    async def wave(
        self,
        name: str,
        tasks: Iterable[Task],
        *,
        on_failure: Literal["fail", "collect"] = "fail",
        quorum: int | float | None = None,
        concurrency: int | None = None,
        deadline: float | None = None,
        retries: int = 0,
    ) -> WaveResults:
        """Run tasks side by side, and return their results in plan order.

        Args:
            on_failure: If the wave falls short, "fail" raises WaveFailed and "collect" returns the results.
            quorum: Settle at this many successes, and cancel the rest: 1 for the first; a float is a share.
            concurrency: The most that run at once.
            deadline: Settle after this long, and cancel the rest.
            retries: Further attempts for a task that fails, each going on from the last one's log.
        """
        check_name(name)
        planned = [task.planned for task in islice(tasks, WAVE_TASKS + 1)]
        if len(planned) > WAVE_TASKS:
            raise ValueError(f"wave {name!r} has over {WAVE_TASKS:,} tasks, which is the limit; split it")
        if on_failure not in ("fail", "collect"):
            raise ValueError(f'on_failure must be "fail" or "collect", not {on_failure!r}')
        if (
            retries < 0
            or (concurrency is not None and concurrency < 1)
            or (deadline is not None and deadline <= 0)
        ):
            raise ValueError("retries must be 0 or more, concurrency 1 or more, and deadline above 0")
        policy = pb.WavePolicy(
            quorum=0 if quorum is None else _successes(quorum, len(planned)),
            collect=on_failure == "collect",
            concurrency=concurrency or 0,
            retries=retries,
            deadline_seconds=deadline and _seconds(deadline, "deadline"),
        )
        results: WaveResults = await self._call(RunWave(name, planned, policy))
        return results


def _digest(arguments: object) -> str:
    text = msgspec.json.encode(arguments, order="deterministic")
    if b"null" in text and non_finite.may_hold(arguments):
        # Otherwise an edit from None to an infinity, or between two of them, would reuse the old result.
        names: list[str] = []
        non_finite.replaced(arguments, lambda name, path: names.append(f"{path}={name}"), "deterministic")
        text += " ".join(names).encode()
    return hashlib.sha256(text).hexdigest()[:32]


def _successes(quorum: int | float, size: int) -> int:
    if not 0 < quorum <= (1 if isinstance(quorum, float) else size):
        raise ValueError(
            f"quorum must be a count from 1 to {size}, or a share above 0.0 up to 1.0, not {quorum}"
        )
    # Rounded first, since 0.07 * 100 is a little over 7.
    return math.ceil(round(quorum * size, 6)) if isinstance(quorum, float) else quorum


def _timeout(value: float | None) -> float | None:
    return None if value is None else _seconds(value, "timeout")


def _seconds(value: float, what: str) -> float:
    if not 0 <= value < 1e10:
        raise ValueError(f"{what} must be a number of seconds from 0, not {value}")
    return float(value)
