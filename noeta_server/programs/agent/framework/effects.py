"""A framework's model calls and tool calls as effects."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any

from noeta_client import v1 as pb
from noeta_client.contract.keys import idempotency_key
from noeta_client.contract.limits import PAGE_CHARS
from noeta_client.contract.text import clean, clip
from noeta_server.kernel.agent import journal
from noeta_server.kernel.agent.journal import Entry
from noeta_server.kernel.agent.replies import shown_reply
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.state import ToolCall
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Progress
from noeta_server.kernel.task.errors import Failed
from noeta_server.kernel.task.events import Results
from noeta_server.programs.agent.framework import values
from noeta_server.programs.agent.framework.requests import ForCall, ForModel, Request, enclosing
from noeta_server.programs.agent.model.model_effect import ModelCall
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner.effects import Effect, next_try
from noeta_server.runner.live import LiveReply
from noeta_server.runner.log import ClaimedLog
from noeta_server.sdk.framework import CallResult, tool_call_key

if TYPE_CHECKING:
    from noeta_server.telemetry.genai import Spans


class FrameworkModelCall(ModelCall):
    # The request is the framework's, so Noeta cannot change it.
    repairable = False

    def __init__(self, run: AgentRun, asked: ForModel, others_running: int) -> None:
        self.live, model = LiveReply(run.environment.publisher, run.log.task_id), asked.model
        request = ModelRequest(messages=(), task_id=run.log.task_id)
        super().__init__(run.log, run.model_policy, [model], model, request, self.live, run.outgoing)
        self._asked, self._others_running = asked, others_running
        self._reply: tuple[pb.ModelResponse, Entry] | None = None

    def intent(self) -> pb.Event:
        """A task counts the starts of all its calls together, but one that is running is no earlier try."""
        event = super().intent()
        event.model_called.attempt = max(event.model_called.attempt - self._others_running, 1)
        return event

    def size(self) -> tuple[int, int]:
        return self._asked.model.input_tokens(), 0

    def estimate_usage(self, response: pb.ModelResponse) -> None:
        response.usage.uncached = response.usage.estimated = self.size()[0]
        super().estimate_usage(response)

    async def work(self) -> pb.ModelResponse:
        self._asked.adopt_context()
        return await super().work()

    async def succeeded(self, value: pb.ModelResponse) -> Results:
        try:
            self._reply = value, await values.entry_of(self.log, self._asked.key, self._asked.model.data)
        except values.ValueTooLarge as error:
            return _raised(self.log, self._asked, RuntimeError(f"the model's reply cannot be kept: {error}"))
        return Results(())

    def reply_events(self) -> list[pb.Event]:
        """These must be staged at once, or two replies might give their calls the same id."""
        if self._reply is None:
            return []
        response, entry = self._reply
        event = shown_reply(self.log.state, response)
        theirs, ours = (
            [block.tool_use.id for block in each.message.content if block.HasField("tool_use")]
            for each in (response, event.model_replied.response)
        )
        entry.calls = list(zip(theirs, ours, strict=False))
        return [event, journal.record("result", entry)]

    async def failed(self, failure: Failed) -> Results:
        """The framework may have a handler for it, such as a model to fall back on."""
        return _raised(self.log, self._asked, failure.error.__cause__ or failure.error)

    async def cut_short(self, cause: str) -> Results:
        return Results(())


class FrameworkToolRun(Effect[CallResult]):
    def __init__(self, log: ClaimedLog[Any], asked: ForCall, call: ToolCall, verdict: Verdict) -> None:
        self.log, self.call_id, self.policy = log, call.id, Policy(retry_safe=verdict.retry_safe)
        self._asked, self._call, self._verdict = asked, call, verdict

    @property
    def progress(self) -> Progress:
        return self._call

    def intent(self) -> pb.Event:
        return events.tool_started(self._verdict.use, self._verdict.read_only)

    async def work(self) -> CallResult:
        asked = self._asked
        assert asked.work is not None
        asked.adopt_context()
        enclosing.set((asked.key, True))
        tool_call_key.set(idempotency_key(self.log.task_id, self.call_id))
        return await asked.work(self._verdict.use.input_json)

    def traced(self, spans: "Spans", work: Awaitable[CallResult]) -> Awaitable[CallResult]:
        return spans.tool(self._call.use.name, self.call_id, work, lambda value: value.is_error)

    async def succeeded(self, value: CallResult) -> Results:
        return Results(await result_events(self.log, self._asked.key, self.call_id, value))

    async def failed(self, failure: Failed) -> Results:
        raised = _raised(self.log, self._asked, failure.error).events
        return Results([finished_event(self.log, self.call_id, CallResult(str(failure), True)), *raised])

    async def cut_short(self, cause: str) -> Results:
        return Results([events.outcome_unknown(self.call_id, cause)])


def outage_retry(run: AgentRun, cause: Exception) -> pb.Retry | None:
    """A step that cannot reach its server waits by the rules for a model that is down."""
    model, live = run.model(), LiveReply(run.environment.publisher, run.log.task_id)
    call = ModelCall(run.log, run.model_policy, [model], model, ModelRequest(messages=()), live, run.outgoing)
    return next_try(call, Failed(cause))


async def result_events(log: ClaimedLog[Any], key: str, call_id: str, result: CallResult) -> list[pb.Event]:
    if result.data is None:
        return [finished_event(log, call_id, result)]
    try:
        entry = await values.entry_of(log, key, result.data)
    except values.ValueTooLarge as error:
        return [events.tool_failed(call_id, f"The tool ran, but its result cannot be kept: {error}.")]
    return [finished_event(log, call_id, result), journal.record("result", entry)]


def finished_event(log: ClaimedLog[Any], call_id: str, result: CallResult) -> pb.Event:
    """A long text is cut short, since the model is given the framework's own form of it."""
    event = pb.Event()
    shown = event.tool_finished.result
    shown.call_id, shown.is_error = call_id, result.is_error
    shown.content.add().text = clip(log.scrubber.text(clean(result.text)), PAGE_CHARS)
    return event


def _raised(log: ClaimedLog[Any], asked: Request, error: BaseException) -> Results:
    """An exit or a stray cancel must reach the framework as an ordinary error."""
    asked.error = error if isinstance(error, Exception) else RuntimeError(str(Failed(error)))
    return Results([journal.record("result", values.raised_entry(log, asked.key, asked.error))])
