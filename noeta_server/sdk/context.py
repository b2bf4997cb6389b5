"""What a hook or a tool may see of its task and do to it."""

from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract import keys
from noeta_client.contract.sizes import check_bytes
from noeta_client.contract.text import checked_json, clean, to_exact_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.task import events
from noeta_server.kernel.task.events import Results
from noeta_server.kernel.task.questions import questions_detail
from noeta_server.sdk.backend import Backend
from noeta_server.sdk.model import Model
from noeta_server.sdk.secrets import Secrets
from noeta_server.sdk.task_info import TaskInfo

_USE_A_BLOB = "store it with put_blob"


class SpawnRefused(Exception):
    """The store would not create the child; the message says why."""


@dataclass(frozen=True)
class Park:
    """Returned by a tool to wait without holding a runner. Tool.resume then makes the result."""

    on: pb.WaitOn.ValueType
    keys: Sequence[str]
    detail_json: str = ""


class TaskContext:
    """What hooks and tools share. What they record is appended with the event that they lead to."""

    __slots__ = ("_backend", "_events", "_owner", "_posts")

    def __init__(self, backend: Backend, owner: str) -> None:
        self._backend = backend
        # The plugin that records are written for; "tools" for an agent's own tools.
        self._owner = owner
        self._events: list[pb.Event] = []
        self._posts: list[pb.NewPost] = []

    @property
    def task(self) -> TaskInfo:
        return TaskInfo.of(self._backend.state)

    @property
    def task_id(self) -> str:
        return self._backend.state.task_id

    @property
    def config(self) -> pb.TaskConfig:
        return self._backend.state.config

    @property
    def context(self) -> dict[str, Any]:
        """What the caller sent as `context` with this turn's message. The model does not see it."""
        return self._backend.state.scope.context()

    @property
    def deps(self) -> Any:
        """What the agent's `deps` made when the runner started."""
        return self._backend.deps

    @property
    def messages(self) -> Sequence[pb.Message]:
        return self._backend.state.history.conversation.messages

    @property
    def state(self) -> Any:
        """What this plugin's `reduce` has made of the log."""
        return self._backend.state.history.plugins.get(self._owner)

    @property
    def now(self) -> float:
        """The store's clock."""
        return self._backend.now()

    @property
    def workspace(self) -> Path:
        return self._backend.workspace

    @property
    def home(self) -> Path:
        return self._backend.home

    @property
    def cwd(self) -> Path:
        return self._backend.cwd

    @property
    def jobs(self) -> Collection[str]:
        """The names given to `keep_claim` whose work this process has not yet recorded."""
        return self._backend.job_names

    def prompt(self, name: str) -> str:
        """The text that the task pinned under a name from Plugin.prompts."""
        return self._backend.state.history.prompts.get(name) or self._backend.default_prompt(name)

    def record(
        self,
        kind: str,
        data: object = None,
        *,
        message: str | pb.Message | None = None,
        replace: Sequence[pb.ToolResult] = (),
    ) -> None:
        """Add a record for `reduce`. A message joins the conversation; `replace` swaps earlier results."""
        if isinstance(message, str):
            message = text_message(message, pb.ORIGIN_SYSTEM)
        data_json = "" if data is None else checked_json(to_exact_json(data))
        record = pb.PluginRecord(extension=self._owner, kind=kind, data_json=data_json)
        self._hold(
            pb.Event(extension_recorded=pb.ExtensionRecorded(plugin=record, message=message, replace=replace))
        )

    def notify(self, text: str, *, kind: str | None = None, data: object = None) -> None:
        """Tell the person, and not the model."""
        self._hold(events.notice(text, kind, data))

    def set_timer(self, name: str, seconds: float, text: str = "") -> None:
        """Wake the task after `seconds`. Any text then opens a turn."""
        if not 0 <= seconds < 1e10:
            raise ValueError(f"a timer cannot be set {seconds} seconds ahead")
        if not 0 < len(name.encode()) <= 200:
            raise ValueError("a timer's name must be 1 to 200 bytes")
        self._hold(events.core(timer=pb.Timer(name=name, at=self.now + seconds, text=clean(text))))

    def clear_timer(self, name: str) -> None:
        self._hold(events.core(timer_cleared=pb.TimerCleared(name=name)))

    def send(self, text: str, task_id: str = "", *, now: bool = True) -> None:
        """Post a message to this task, or to another of its tree."""
        message = text_message(text, pb.ORIGIN_AGENT if task_id else pb.ORIGIN_SYSTEM)
        say = pb.Say(message=message, when=pb.WHEN_NOW if now else pb.WHEN_NEXT_TURN)
        check_bytes(say.ByteSize(), "the message", _USE_A_BLOB)
        self._posts.append(pb.NewPost(task_id=task_id or self.task_id, body=pb.InboxBody(message=say)))

    def keep_claim(self, name: str, job: Callable[["TaskView"], Awaitable[None]]) -> None:
        """Run work that is bound to this process, and keep the task here until it returns.

        The job records through the view it is given. It is cancelled when the task ends or moves.
        """
        view = TaskView(self._backend, self._owner)
        self._backend.start_job(name, partial(job, view), partial(take_recorded, view))

    async def spawn(
        self,
        agent: str,
        text: str,
        *,
        background: bool = True,
        config: Mapping[str, Any] | None = None,
        history_from: str = "",
    ) -> str:
        """Create a child task and return its id. A background child reports with a message."""
        child = pb.NewChild(
            task_id=self._child_id(),
            agent=agent,
            config=codec.decode(to_exact_json(config or {}), pb.TaskConfig),
            say=pb.Say(message=text_message(text, pb.ORIGIN_AGENT), when=pb.WHEN_NEXT_TURN),
            history_from=history_from,
            by_model=True,
        )
        check_bytes(child.ByteSize(), "the child", _USE_A_BLOB)
        await self._backend.spawn(child, self._call_id(), background=background)
        return child.task_id

    async def complete(self, request: ModelRequest) -> pb.ModelResponse:
        """Ask the task's model outside the conversation. The cost is recorded under `request.purpose`."""
        return await self._backend.complete(request)

    async def put_blob(self, data: bytes) -> str:
        return await self._backend.put_blob(data)

    async def get_blob(self, blob_id: str) -> bytes:
        return await self._backend.get_blob(blob_id)

    def events(
        self, task_id: str = "", *, after: int = 0, through: int | None = None
    ) -> AsyncIterator[pb.Recorded]:
        """Read what is committed of this task's log, or of another's."""
        return self._backend.events(task_id or self.task_id, after, through)

    def _call_id(self) -> str:
        return ""

    def _child_id(self) -> str:
        return keys.derive(self.task_id, "hook", str(self._backend.state.spawns))

    def _hold(self, event: pb.Event) -> None:
        check_bytes(event.ByteSize(), "the record", _USE_A_BLOB)
        self._events.append(event)


class TaskView(TaskContext):
    """A hook's first parameter."""

    __slots__ = ()

    @property
    def model(self) -> Model:
        return self._backend.model()

    def request(self) -> ModelRequest:
        """The request that the model would be sent now."""
        return self._backend.request()

    def go_on(self, text: str) -> None:
        """From on_answer: keep the turn open, and tell the model this."""
        self._hold_between_calls(
            events.core(text_message(text, pb.ORIGIN_SYSTEM), continued=pb.Continued(reason=self._owner))
        )

    def end_turn(self, answer: str | None = None) -> None:
        """From before_model or on_answer: finish the turn without another model call."""
        self._hold_between_calls(events.core(turn_done=pb.TurnDone(answer=answer and clean(answer))))

    def fail_turn(self, reason: str, detail: str) -> None:
        """From before_model or on_answer."""
        self._hold_between_calls(events.turn_failed(reason, detail))

    def compact(self, compacted: pb.Compacted) -> None:
        """Replace the conversation through `compacted.through` with a summary."""
        self._hold_between_calls(pb.Event(compacted=compacted))

    def _hold_between_calls(self, event: pb.Event) -> None:
        if self._backend.state.history.calls:
            raise RuntimeError("this cannot be done while tool calls are open")
        self._hold(event)


class ToolContext(TaskContext):
    """A tool's optional first parameter."""

    __slots__ = ("_spawned", "call_id")

    def __init__(self, backend: Backend, owner: str, call_id: str) -> None:
        TaskContext.__init__(self, backend, owner)
        self.call_id = call_id
        self._spawned = 0

    @property
    def secrets(self) -> Secrets:
        """What the caller sent as `secrets` with this turn's message."""
        return Secrets(self._backend.secrets)

    @property
    def idempotency_key(self) -> str:
        """The same on every start of this call, and different for every other call of any task."""
        return keys.idempotency_key(self.task_id, self.call_id)

    def ask(self, questions: Sequence[object]) -> Park:
        """Return this from the tool to put questions to a person."""
        call = self._backend.state.history.calls[self.call_id]
        return Park(pb.WAIT_ON_QUESTION, [call.next_request_id()], questions_detail(questions))

    def wait_for(self, *child_ids: str) -> Park:
        """Return this from the tool to wait for children that it spawned."""
        return Park(pb.WAIT_ON_CHILDREN, child_ids)

    def _call_id(self) -> str:
        return self.call_id

    def _child_id(self) -> str:
        # Derived, so that a call that starts again finds the children of its first start.
        self._spawned += 1
        parks = self._backend.state.history.calls[self.call_id].parks
        return keys.derive(self.task_id, self.call_id, str(parks), str(self._spawned))


def take_recorded(context: TaskContext) -> Results:
    """For the runner: what has been recorded through the context since this was last called."""
    results = Results(context._events, context._posts)
    context._events, context._posts = [], []
    return results


def hold(context: TaskContext, event: pb.Event) -> None:
    """For the built-in plugins, which may write the kernel's own records."""
    context._hold(event)


def backend_of(context: TaskContext) -> Backend:
    """For the built-in plugins and tools, which need more of a task than is promised to users."""
    return context._backend
