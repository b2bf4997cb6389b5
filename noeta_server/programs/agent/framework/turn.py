"""The framework's view of a turn: it is given what the log has, and waits for the driver to do the rest."""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_client.contract.text import from_json
from noeta_client.errors import NoetaError
from noeta_server.kernel.agent import journal
from noeta_server.kernel.agent.journal import Entry, Journal
from noeta_server.kernel.task.questions import questions_detail
from noeta_server.programs.agent.framework import effects, values
from noeta_server.programs.agent.framework.requests import ForCall, ForModel, ForOutage, Request, enclosing
from noeta_server.programs.agent.run import AgentRun
from noeta_server.sdk.framework import Call, CallResult, Decision, FrameworkModel
from noeta_server.sdk.model import ModelError
from noeta_server.sdk.secrets import Secrets

_T = TypeVar("_T")


class JournaledTurn:
    """It is the `Turn` of sdk/framework.py."""

    def __init__(self, run: AgentRun, recorded: Journal) -> None:
        self._run, self._log, self._journal = run, run.log, recorded
        self.task_id, self.deps = run.log.task_id, run.deps
        self.message = pb.Message(role=pb.ROLE_USER)
        self.history: Sequence[str] = ()
        self.saved: Sequence[str] = ()
        # The driver takes these two.
        self.requests: list[Request] = []
        self.records: list[pb.Event] = []
        # The driver has left, so nothing more can be recorded.
        self.closed = False
        # The exceptions that the framework has been given, by key.
        self.raised: dict[str, Exception] = {}
        self.tool_names: dict[str, str] = {}
        # A request from inside a tool is not made again once that tool has its result.
        self._unreached = recorded.newest if "<" not in recorded.newest else ""
        # The calls that have started since the newest save, and that this replay has not asked for yet.
        self.unasked = {key: name for key, name in recorded.started.items() if "<" not in key}
        # What the store raised while the framework's code was waiting for it.
        self.store_error: NoetaError | None = None
        self._counts: Counter[str] = Counter()
        self._newest_steps: dict[str, Entry] = {}

    @property
    def context(self) -> dict[str, Any]:
        return self._run.state.scope.context()

    @property
    def secrets(self) -> Secrets:
        return Secrets(self._log.secrets)

    @property
    def is_behind(self) -> bool:
        """Whether the log has results that the framework has yet to ask for."""
        return self._unreached != "" and self._unreached == self._journal.newest

    async def load(self) -> None:
        log, recorded, run = self._log, self._journal, self._run
        await log.fetch_secrets()
        self.history = [await values.data_of(log, each) for each in recorded.history]
        self.saved = [await values.data_of(log, each) for each in recorded.saved]
        said = run.state.history.conversation.messages[recorded.absorbed : recorded.through]
        for count, note in reversed(recorded.notes):
            said.insert(count - recorded.absorbed, text_message(note, pb.ORIGIN_SYSTEM))
        said = [each for each in said if each.role != pb.ROLE_ASSISTANT]
        # Some providers refuse two messages in a row from the user, so they are joined.
        blocks = self.message.content
        for message in await run.outgoing.with_blobs(said, run.model()) or [text_message("Go on.")]:
            for block in message.content:
                if block.text and blocks and blocks[-1].text:
                    blocks[-1].text += f"\n\n{block.text}"
                else:
                    blocks.append(block)

    async def save(self, data: str) -> None:
        self._record(journal.record("saved", await self._stored(values.entry_of(self._log, "", data))))

    async def model(
        self, model: FrameworkModel, lane: str = "", handled: Mapping[str, CallResult] | None = None
    ) -> str:
        key = self._key(journal.MODEL, "", lane)
        if key not in self._journal.results:
            await model.load_listing()
            await self._wait(ForModel(key, model, handled or {}))
        return await self._value(key)

    async def tool(
        self, call: Call, work: Callable[[str], Awaitable[CallResult]], *, delegates: bool = False
    ) -> CallResult:
        key = self._key(journal.TOOL, f"{call.name}/{call.id}", call.lane)
        self.tool_names[key] = call.name
        if self._result(key) is None:
            await self._wait(ForCall(key, call, work=None if delegates else work))
        if (result := self._result(key)) is None:
            return await self._delegate(key, work)
        data = await self._value(key) if key in self._journal.results else None
        return CallResult(
            text_of(result.content), result.is_error, data, self._journal.remarks.get(result.call_id, "")
        )

    async def _delegate(self, key: str, work: Callable[[str], Awaitable[CallResult]]) -> CallResult:
        """If the work raises, the call stays open for a replay, until the run's end closes it."""
        call = self._run.state.history.calls[self._journal.call_ids[key]]
        token = enclosing.set((key, enclosing.get()[1]))
        try:
            result = await work(call.use.input_json)
        finally:
            enclosing.reset(token)
        self._record(*await self._stored(effects.result_events(self._log, key, call.id, result)))
        return result._replace(data=result.data and self._log.scrubber.json(result.data))

    async def approve(self, call: Call, prompt: str = "") -> Decision:
        key = self._key(journal.APPROVAL, f"{call.name}/{call.id}", call.lane)
        if key not in self._journal.results and self._result(key) is None:
            await self._wait(ForCall(key, call, prompt or f"Allow {call.name}?"))
        if key in self._journal.results:
            return msgspec.json.decode(await self._value(key), type=Decision)
        return Decision(False, message=text_of(refusal.content) if (refusal := self._result(key)) else "")

    async def ask(self, call: Call, questions: Sequence[object]) -> dict[str, Any] | None:
        key = self._key(journal.TOOL, f"{call.name}/{call.id}", call.lane)
        if self._result(key) is None:
            await self._wait(ForCall(key, call, questions_json=questions_detail(questions)))
        answers: dict[str, Any] | None = None
        if key in self._journal.results:
            answers = from_json(await self._value(key))["answers"]
        return answers

    async def step(self, name: str, work: Callable[[], Awaitable[str]], lane: str = "") -> str:
        key = self._key(journal.STEP, name, lane)
        if key in self._journal.results:
            return await self._value(key)
        entry = await self._stored(values.entry_of(self._log, key, await self._outlast(key, work)))
        # A step such as listing a server's tools gives the same long value before every model call.
        last = self._newest_steps.get(name)
        if last and (last.data, last.blob_id) == (entry.data, entry.blob_id):
            self._record(journal.record("result", Entry(key, like=last.key)))
        else:
            self._record(journal.record("result", entry))
            self._newest_steps[name] = entry
        return await self._stored(values.data_of(self._log, entry))

    async def _outlast(self, key: str, work: Callable[[], Awaitable[str]]) -> str:
        while True:
            try:
                return await work()
            except ModelError as error:
                if error.fault != "transient":
                    raise
                await self._wait(ForOutage(key, error))

    def _key(self, kind: str, name: str, lane: str) -> str:
        outer = enclosing.get()[0]
        stem = f"{kind}{name}/{lane}" + (f"<{outer}>" if outer else "")
        self._counts[stem] += 1
        key = f"{stem}/{self._counts[stem]}"
        if self.unasked.pop(key, None):
            self._log.changed.set()
        if key == self._unreached:
            self._unreached = ""
        return key

    def _result(self, key: str) -> pb.ToolResult | None:
        return self._journal.finished.get(self._journal.call_ids.get(key, ""))

    async def _value(self, key: str) -> str:
        entry = self._journal.results[key]
        if entry.raised:
            raise self.raised.setdefault(key, values.rebuilt(entry.raised))
        entry = self._journal.results[entry.like] if entry.like else entry
        return await self._stored(values.data_of(self._log, entry))

    async def _stored(self, work: Awaitable[_T]) -> _T:
        """The store's errors go to the driver, since the framework would take them for its own failure."""
        try:
            return await work
        except NoetaError as error:
            self.store_error = error
            self._log.changed.set()
            never: asyncio.Future[_T] = asyncio.Future()
            return await never

    def _record(self, *recorded: pb.Event) -> None:
        if not self.closed:
            self.records += recorded
            self._log.changed.set()

    async def _wait(self, request: Request) -> None:
        if self.closed:
            raise asyncio.CancelledError
        self.requests.append(request)
        self._log.changed.set()
        try:
            await request.done
        except asyncio.CancelledError:
            self._log.changed.set()
            raise
        if request.error is not None:
            self.raised[request.key] = request.error
