"""A context for calling a tool's function directly, with no store and no runner."""

import hashlib
import shutil
import time
import uuid
import weakref
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping
from functools import cached_property
from os import PathLike
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NoReturn

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract.text import from_json, to_exact_json
from noeta_server.kernel.agent.state import AgentState, ToolCall
from noeta_server.kernel.task.events import Results
from noeta_server.kernel.task.scope import Scope
from noeta_server.models import Model, ModelRequest
from noeta_server.sdk.context import ToolContext

_CALL_ID = "call_1"


def _needs_a_stack(what: str) -> NoReturn:
    raise RuntimeError(f"{what} needs a running task; test this tool through an agent in stack(...)")


class _Backend:
    job_names: Collection[str] = ()

    def __init__(self, deps: object, model: Model | None, workspace: Path | None, now: float) -> None:
        self.deps, self._model, self._workspace, self._now = deps, model, workspace, now
        self.state = AgentState(uuid.uuid4().hex)
        self.state.history.calls[_CALL_ID] = ToolCall(id=_CALL_ID, use=pb.ToolUse(id=_CALL_ID))
        self.children: list[pb.NewChild] = []
        self.secrets: Mapping[str, str] = {}
        self._blobs: dict[str, bytes] = {}

    def _temporary_folder(self) -> Path:
        folder = Path(mkdtemp(prefix="noeta-test-")).resolve()
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    @cached_property
    def home(self) -> Path:
        return self._temporary_folder()

    @cached_property
    def workspace(self) -> Path:
        return self._workspace or self._temporary_folder()

    @property
    def cwd(self) -> Path:
        return self.workspace

    @property
    def output_type(self) -> None:
        return None

    def now(self) -> float:
        return self._now

    def model(self) -> Model:
        if self._model is None:
            raise RuntimeError("the tool calls a model; give it one with tool_context(model=...)")
        return self._model

    def request(self) -> ModelRequest:
        _needs_a_stack("the conversation")

    def default_prompt(self, name: str) -> str:
        _needs_a_stack("ctx.prompt")

    def start_job(
        self, name: str, job: Callable[[], Awaitable[None]], recorded: Callable[[], Results]
    ) -> None:
        _needs_a_stack("ctx.keep_claim")

    def events(self, task_id: str, after: int, through: int | None) -> AsyncIterator[pb.Recorded]:
        _needs_a_stack("ctx.events")

    async def spawn(self, child: pb.NewChild, call_id: str, *, background: bool) -> None:
        self.children.append(child)

    async def complete(self, request: ModelRequest) -> pb.ModelResponse:
        return await self.model().complete(request, self)

    def write(self, text: str, *, thinking: bool = False) -> None:
        """Nobody watches a reply as it is written."""

    async def put_blob(self, data: bytes) -> str:
        self._blobs[blob_id := hashlib.sha256(data).hexdigest()] = data
        return blob_id

    async def get_blob(self, blob_id: str) -> bytes:
        return self._blobs[blob_id]


class RecordingContext(ToolContext):
    """A ToolContext that also shows what the tool did through it."""

    _backend: _Backend

    def _core(self, kind: Any) -> list[pb.CoreRecord]:
        records = (event.extension_recorded.core for event in self._events)
        return [record for record in records if record.HasField(kind)]

    @property
    def records(self) -> list[tuple[str, Any]]:
        """The kind and data of each `ctx.record`."""
        recorded = (event.extension_recorded for event in self._events)
        records = (each.plugin for each in recorded if each.HasField("plugin"))
        return [(record.kind, from_json(record.data_json or "null")) for record in records]

    @property
    def notices(self) -> list[str]:
        """The text of each `ctx.notify`."""
        return [record.notice.text for record in self._core("notice")]

    @property
    def timers(self) -> dict[str, float]:
        """The seconds until each timer that is still set, by name."""
        timers = {}
        for event in self._events:
            if (record := event.extension_recorded.core).HasField("timer"):
                timers[record.timer.name] = round(record.timer.at - self.now, 3)
            elif record.HasField("timer_cleared"):
                timers.pop(record.timer_cleared.name, None)
        return timers

    @property
    def sent(self) -> list[str]:
        """The text of each `ctx.send`."""
        return [text_of(post.body.message.message.content) for post in self._posts]

    @property
    def spawned(self) -> list[tuple[str, str]]:
        """The agent and text of each `ctx.spawn`."""
        return [(child.agent, text_of(child.say.message.content)) for child in self._backend.children]


def tool_context(
    *,
    deps: object = None,
    context: Mapping[str, Any] | None = None,
    secrets: Mapping[str, str] | None = None,
    model: Model | None = None,
    workspace: str | PathLike[str] | None = None,
    now: float | None = None,
) -> RecordingContext:
    """Make the first argument for a direct call of a tool.

    Args:
        deps: The value of `ctx.deps`, as it is. Nothing is opened or closed.
        context: The value of `ctx.context`, which goes through JSON as a caller's does.
        secrets: The value of `ctx.secrets`.
        model: Answers `ctx.complete`.
        workspace: By default it is a new, empty folder.
        now: The value of `ctx.now`. By default it is the time of this call.
    """
    backend = _Backend(
        deps, model, Path(workspace).resolve() if workspace else None, time.time() if now is None else now
    )
    backend.state.scope = Scope(to_exact_json(dict(context or {})))
    backend.secrets = dict(secrets or {})
    return RecordingContext(backend, "tools", _CALL_ID)
