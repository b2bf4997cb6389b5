"""What a workflow calls. Each call is checked here, and carried out by the runner."""

import contextvars
import functools
import hashlib
import math
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Literal, NoReturn, TypeVar, overload

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.contract.labels import check_labels
from noeta_client.contract.limits import WAVE_TASKS
from noeta_client.contract.priorities import check_priority
from noeta_client.contract.sizes import check_bytes
from noeta_client.contract.text import checked_json, clean, clip, to_json
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Retry, check_retry
from noeta_server.kernel.task.questions import questions_detail, read_questions
from noeta_server.kernel.task.scope import Scope
from noeta_server.kernel.workflow.state import NOTICE_KIND
from noeta_server.sdk import functions, values
from noeta_server.sdk.names import Typed, check_name
from noeta_server.sdk.secrets import Secrets
from noeta_server.sdk.values import decode_result
from noeta_server.sdk.workflow import arguments, requests
from noeta_server.sdk.workflow.requests import Engine, Request, Wait
from noeta_server.sdk.workflow.results import Approval, Output, TaskResult, WaveFailed, WaveResults

T = TypeVar("T")
Input = TypeVar("Input")

_PROMPT_CHARS = 2_000
_STEP_OPTIONS = ("read_only", "retry_safe", "retry", "step_key", "timeout")
_NO_OPTIONS = Policy()


class Task(Coroutine[Any, Any, TaskResult[Output]]):
    """A task to put in a wave. It is also a coroutine, which runs the task alone and gives its result."""

    def __init__(
        self,
        engine: Engine,
        planned: pb.PlannedTask,
        must_succeed: bool,
        read_answer: Callable[[str], Output],
    ) -> None:
        self.read_answer = read_answer
        self._engine, self.planned, self._must_succeed = engine, planned, must_succeed

    @functools.cached_property
    def _alone(self) -> Generator[Any, Any, TaskResult[Output]]:
        return self.__await__()

    def __await__(self) -> Generator[Any, Any, TaskResult[Output]]:
        plan = _plan(self.planned.agent, [self.planned], pb.WavePolicy(collect=True))
        plan.opening.must_succeed = self._must_succeed
        results: WaveResults = yield from self._engine.call(plan).__await__()
        results[0].read_with(self.read_answer)
        return results[0]

    def send(self, value: Any, /) -> Any:
        return self._alone.send(value)

    def throw(self, *error: Any) -> Any:
        return self._alone.throw(*error)

    def close(self) -> None:
        self._alone.close()


class WorkflowContext:
    """Its calls may be gathered, raced and cancelled like any other awaitables. Times are in seconds."""

    def __init__(self, task_id: str, engine: Engine, scope: Scope) -> None:
        self.task_id = task_id
        self._engine, self._scope = engine, scope

    @property
    def context(self) -> dict[str, Any]:
        """What the caller sent as `context` with the run's input. It is the same on every replay."""
        return self._scope.context()

    @property
    def deps(self) -> Any:
        """What the workflow's `deps` made when the runner started. Use it in steps."""
        return self._engine.deps

    @property
    def secrets(self) -> Secrets:
        """Inside a step's function: what the caller sent as `secrets` with the run's input."""
        if (found := requests.secrets.get(None)) is None:
            raise RuntimeError("ctx.secrets can be read only inside the function of a ctx.step")
        return Secrets(found)

    @property
    def idempotency_key(self) -> str:
        """Inside a step's function: the same on every start of that step, and on no other."""
        if key := requests.idempotency_key.get(None):
            return key
        raise RuntimeError("ctx.idempotency_key is only known inside the function of a ctx.step")

    async def now(self) -> float:
        """The store's clock, read once and the same on every replay."""
        return float(await self._engine.call(Request(pb.SideEffectRecorded(name="now"))))

    async def random(self) -> float:
        """From 0 up to 1, drawn once and the same on every replay."""
        return float(await self._engine.call(Request(pb.SideEffectRecorded(name="random"))))

    async def sleep(self, seconds: float) -> None:
        await self._engine.call(sleep_request(seconds))

    async def signal(self, name: str, *, timeout: float | None = None) -> Any:
        """The data of the oldest unused signal of this name. Raises TimeoutError."""
        check_name(name)
        return await self._engine.call(Wait(pb.SignalAwaited(name=name), _timeout(timeout)))

    async def approval(
        self, prompt: str, data: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Approval:
        """Wait for a person to allow or deny. They are shown `data`; a timeout denies."""
        shown = checked_json(to_json(data or {}))
        check_bytes(len(shown.encode()), "the approval's data")
        asked = pb.ApprovalAsked(prompt=clip(clean(prompt), _PROMPT_CHARS), input_json=shown)
        approval: Approval = await self._engine.call(Wait(asked, _timeout(timeout)))
        return approval

    def notify(self, text: str, *, data: object = None) -> None:
        """Tell whoever watches the run. A replay does not tell them again."""
        notice = events.notice(text, NOTICE_KIND, data)
        check_bytes(notice.ByteSize(), "the notice")
        self._engine.notify(notice)

    async def continue_as_new(self, input: object = None) -> NoReturn:
        """End this run, and start the workflow again with a new log. Unused signals go with it."""
        text = values.as_text(input)
        check_bytes(len(text.encode()), "the input of continue_as_new")
        raise requests.ContinueAsNew(text)

    @overload
    async def step(
        self, name: str, function: Callable[..., Awaitable[T]], /, *args: Any, **kwargs: Any
    ) -> T: ...
    @overload
    async def step(self, name: str, function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T: ...
    async def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a def or async def once, and return its result as the type it declares. Raises StepFailed.

        These keywords are the step's own, unless the function has a parameter of that name that is not given:
            read_only: It changes nothing, so it may run again, even with other arguments.
            retry_safe: After a crash it may start again, with the same `ctx.idempotency_key`.
            retry: A Retry, for when it raises.
            timeout: Seconds after which its outcome is unknown.
            step_key: A replay matches the step by this text alone, and not by its name and arguments.
        """
        check_name(name)
        if not callable(function):
            raise TypeError(
                f"step {name!r} needs the function itself and then its arguments, not {function!r}"
            )
        inner, all_args, held = functions.unwrap(function, args, {})
        info = arguments.info_of(inner)
        plain = {key: value for key, value in kwargs.items() if key not in _STEP_OPTIONS} if kwargs else {}
        options = _take_options(info, len(all_args), held, kwargs) if len(plain) < len(kwargs) else {}
        start = pb.StepStarted()
        start.name, start.function = name, clip(info.name, _PROMPT_CHARS)
        arguments.write_digests(start, arguments.bind(info, all_args, held | kwargs))
        policy = _policy(name, start, **options) if options else _NO_OPTIONS

        def unbound_digests() -> list[str | None]:
            forms = [(args, plain), (args, kwargs), ((*args, *kwargs.values()), {})]
            return [arguments.unbound_digest(*form) for form in forms + arguments.without_defaults(forms)]

        call = functools.partial(function, *args, **kwargs)
        text = await self._engine.call(
            requests.Step(start, call, info.is_async, policy, contextvars.copy_context(), unbound_digests)
        )
        return decode_result(text, info.returns)

    @overload
    def task(
        self,
        agent: Typed[Input, T],
        input: Input,
        *,
        config: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        priority: int | None = None,
        on_failure: Literal["fail", "collect"] = "fail",
    ) -> Task[T]: ...
    @overload
    def task(
        self,
        agent: str,
        input: object,
        *,
        config: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        priority: int | None = None,
        on_failure: Literal["fail", "collect"] = "fail",
    ) -> Task[str]: ...
    def task(
        self,
        agent: Typed[Any, Any] | str,
        input: object,
        *,
        config: Mapping[str, Any] | None = None,
        labels: Mapping[str, str] | None = None,
        priority: int | None = None,
        on_failure: Literal["fail", "collect"] = "fail",
    ) -> Task:
        """Describe a task for an agent or a workflow. An input that is not text is sent as JSON.

        Awaited, it raises TaskFailed if it does not end `done`, unless `on_failure` is "collect". It has
        this run's priority unless it is given one, and this run's labels, which `labels` add to or override.
        """
        name = agent if isinstance(agent, str) else agent.name
        check_name(name)
        _check_on_failure(on_failure)
        text: str = getattr(agent, "write_input", values.as_text)(input)
        if not text.strip():
            raise ValueError(f"a task for {name} needs some input, not {input!r}")
        planned = pb.PlannedTask(
            agent=name, input=text, config=codec.from_builtins(config, pb.TaskConfig) if config else None
        )
        if labels is not None:
            planned.MergeFrom(codec.from_builtins({"labels": labels}, pb.PlannedTask))
            check_labels(planned.labels)
        if priority is not None:
            check_priority(priority)
            planned.priority = priority
        check_bytes(planned.ByteSize(), f"the task for {name}")
        return Task(self._engine, planned, on_failure == "fail", getattr(agent, "read_answer", str))

    async def wave(
        self,
        name: str,
        tasks: Iterable[Task[T]],
        *,
        on_failure: Literal["fail", "collect"] = "fail",
        quorum: int | float | None = None,
        concurrency: int | None = None,
        deadline: float | None = None,
        retries: int = 0,
    ) -> WaveResults[T]:
        """Run tasks side by side, and return their results in plan order.

        Args:
            on_failure: If the wave falls short, "fail" raises WaveFailed and "collect" returns the results.
            quorum: Settle at this many successes, and cancel the rest: 1 for the first; a float is a share.
            concurrency: The most that run at once.
            deadline: Settle after this long, and cancel the rest.
            retries: Further attempts for a task that fails, each going on from the last one's log.
        """
        check_name(name)
        listed = list(islice(tasks, WAVE_TASKS + 1))
        planned = [task.planned for task in listed]
        if len(planned) > WAVE_TASKS:
            raise ValueError(f"wave {name!r} has over {WAVE_TASKS:,} tasks, which is the limit; split it")
        _check_on_failure(on_failure)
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
        try:
            return _typed(await self._engine.call(_plan(name, planned, policy)), listed)
        except WaveFailed as failure:
            _typed(failure.results, listed)
            raise


async def ask(context: WorkflowContext, questions: Sequence[object]) -> pb.Answer:
    """For remote agents: put questions to a person, while the run has no other request open."""
    detail = questions_detail(questions)
    check_bytes(len(detail.encode()), "the questions")
    prompt = clip(" ".join(each.question for each in read_questions(detail)), _PROMPT_CHARS)
    asked = pb.ApprovalAsked(prompt=prompt, input_json=detail, question=True)
    answer: pb.Answer = await context._engine.call(Wait(asked, None))
    return answer


def _typed(results: WaveResults, tasks: Sequence[Task[T]]) -> WaveResults[T]:
    for result, task in zip(results, tasks, strict=False):
        result.read_with(task.read_answer)
    return results


def sleep_request(seconds: float) -> Request:
    return Request(pb.SleepStarted(seconds=_seconds(max(seconds, 0), "sleep")))


def _take_options(
    info: arguments.FunctionInfo, positional: int, held: Mapping[str, Any], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Remove the step's own keywords from `kwargs`, and return them."""
    parameters = list(info.signature.parameters.values()) if info.signature else []
    open_names = {
        each.name
        for position, each in enumerate(parameters)
        if each.kind is each.KEYWORD_ONLY
        or (each.kind is each.POSITIONAL_OR_KEYWORD and position >= positional)
    } - held.keys()
    return {
        key: kwargs.pop(key)
        for key in _STEP_OPTIONS
        if key in kwargs and (key not in open_names or isinstance(kwargs[key], Retry))
    }


def _policy(
    name: str,
    start: pb.StepStarted,
    *,
    read_only: bool = False,
    retry_safe: bool = False,
    retry: Retry | None = None,
    timeout: float | None = None,
    step_key: object = None,
) -> Policy:
    """Also note in `start` the options that a later replay needs."""
    check_retry(retry, f"step {name!r}")
    start.read_only = bool(read_only)
    if step_key is not None:
        check_name(key := str(step_key))
        start.step_key = key
    return Policy(bool(read_only or retry_safe), _timeout(timeout), retry)


def _plan(name: str, tasks: Sequence[pb.PlannedTask], policy: pb.WavePolicy) -> requests.WavePlan:
    digest = hashlib.sha256()
    for part in (policy, *map(_work_only, tasks)):
        data = part.SerializeToString(deterministic=True)
        digest.update(len(data).to_bytes(4) + data)
    opening = pb.WavePlanned(name=name, digest=digest.hexdigest()[:32], size=len(tasks), policy=policy)
    return requests.WavePlan(opening, tasks)


def _work_only(task: pb.PlannedTask) -> pb.PlannedTask:
    """Labels and a priority are no part of the work, so an open run does not take a change for an edit."""
    if not task.labels and not task.HasField("priority"):
        return task
    work = pb.PlannedTask()
    work.CopyFrom(task)
    work.ClearField("labels")
    work.ClearField("priority")
    return work


def _check_on_failure(on_failure: str) -> None:
    if on_failure not in ("fail", "collect"):
        raise ValueError(f'on_failure must be "fail" or "collect", not {on_failure!r}')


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
