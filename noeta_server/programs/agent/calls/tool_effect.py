"""A tool call as an effect."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.kernel.agent.state import ToolCall
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task import events
from noeta_server.kernel.task.effects import Policy, Progress
from noeta_server.kernel.task.errors import Failed, describe, leaves, message_of
from noeta_server.kernel.task.events import Results
from noeta_server.programs.agent.calls.results import checked_output, finished_event, parked_event, scrubbed
from noeta_server.programs.agent.hooks import HookFailed, call_hook
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner import user_code
from noeta_server.runner.effects import Effect
from noeta_server.sdk.context import Park, SpawnRefused, ToolContext, take_recorded
from noeta_server.sdk.tool import BadArguments, Tool, ToolError, ToolOutput, unknown_outcome
from noeta_server.telemetry.logs import discreet_logger

if TYPE_CHECKING:
    from noeta_server.telemetry.genai import Spans

_log = discreet_logger(__name__)
# These are raised in order to tell the model something, so it is shown only their text.
_FOR_THE_MODEL = (ToolError, BadArguments, SpawnRefused)
# A call ends in an output, or in the event that parks it.
_Ending = ToolOutput | pb.Event


class ToolRun(Effect[_Ending]):
    """With no verdict, it resumes a parked call, which needs no intent and has no effect of its own."""

    def __init__(self, run: AgentRun, call: ToolCall, verdict: Verdict | None) -> None:
        self.log, self.call_id = run.log, call.id
        self._run, self._call, self._verdict = run, call, verdict
        owner, tool = run.agent.tools.get(call.use.name) or ("tools", None)
        self._tool: Tool | None = tool
        self._context = ToolContext(run, owner, call.id)
        self.policy = Policy(
            retry_safe=verdict is None or verdict.retry_safe,
            timeout=tool.timeout if tool else None,
            retry=tool.retry if tool and verdict else None,
        )

    @property
    def progress(self) -> Progress:
        return self._call

    def intent(self) -> pb.Event:
        verdict = self._verdict or Verdict(self._call.use)
        return events.tool_started(verdict.use, verdict.read_only)

    async def work(self) -> _Ending:
        tool, context, verdict = self._tool, self._context, self._verdict
        if tool is None:
            raise ToolError(f"The tool {self._call.use.name} was removed while this call waited.")
        value = await (
            tool.run(context, verdict.arguments) if verdict else tool.resume(context, self._settled())
        )
        if type(value) is str:
            return ToolOutput(value)
        # From here on the tool has had its effect, so a fault must not look like a try to repeat.
        try:
            return parked_event(self.call_id, value) if isinstance(value, Park) else checked_output(value)
        except ToolError as error:
            return ToolOutput(str(error), is_error=True)
        except Exception as error:
            return ToolOutput(
                f"The tool ran, but its result cannot be used: {describe(error)}", is_error=True
            )

    def _settled(self) -> pb.Answer | list[pb.ChildEnded]:
        """What the parked call waited for."""
        call, children = self._call, self._run.state.children
        keys = call.parked.keys if call.parked else ()
        return call.answer or [ended for key in keys if key in children and (ended := children[key].ended)]

    def traced(self, spans: "Spans", work: Awaitable[_Ending]) -> Awaitable[_Ending]:
        return spans.tool(
            self._call.use.name, self.call_id, work, lambda value: getattr(value, "is_error", False)
        )

    def is_passing(self, error: BaseException) -> bool:
        return isinstance(error, Exception) and not isinstance(error, _FOR_THE_MODEL)

    async def failed(self, failure: Failed) -> Results:
        errors = list(leaves(failure.error))
        if all(isinstance(error, _FOR_THE_MODEL) for error in errors):
            return await self.succeeded(ToolOutput("; ".join(map(message_of, errors)), is_error=True))
        _log.info(
            "the tool %s raised in task %s", self._call.use.name, self.log.task_id, exc_info=failure.error
        )
        return await self.succeeded(ToolOutput(str(failure), is_error=True))

    async def cut_short(self, cause: str) -> Results:
        return await self.succeeded(unknown_outcome(cause))

    async def succeeded(self, value: _Ending) -> Results:
        recorded = take_recorded(self._context)
        if isinstance(value, ToolOutput):
            if self.log.scrubber:
                value = scrubbed(value, self.log.scrubber)
            if self._run.agent.hooks["after_tool"]:
                value = await self._after_hooks(value, recorded)
            value = await finished_event(self, self._call, value)
        recorded.events = [*recorded.events, value]
        return recorded

    async def _after_hooks(self, output: ToolOutput, recorded: Results) -> ToolOutput:
        """What the hooks record is added to `recorded`."""
        use = self._run.agent.under_its_name(self._call.use)
        for plugin in self._run.agent.hooks["after_tool"]:
            try:
                changed, results = await call_hook(self._run, plugin, "after_tool", use, output)
                # A hook that returned nothing may still have changed the output in place.
                output = user_code.call(checked_output, changed or output)
            except (HookFailed, Failed) as failure:
                # The hook may have been there to redact it.
                why = clip(str(failure), events.ERROR_CHARS)
                return ToolOutput(f"The call ran, but its output is withheld: {why}", is_error=True)
            recorded.events = [*recorded.events, *results.events]
            recorded.posts = [*recorded.posts, *results.posts]
        return output
