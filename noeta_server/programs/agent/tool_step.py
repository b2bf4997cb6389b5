"""The tool step: commit ToolStarted, run the calls, stage each result as it comes."""

import asyncio
from collections.abc import Awaitable

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server import user_code
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.agent.state import Call
from noeta_server.kernel.agent.steps import Resume, StartTools, Verdict
from noeta_server.kernel.task import events
from noeta_server.programs.agent.hooks import HookFailed, call_hook
from noeta_server.programs.agent.results import checked_output, finished_event, parked_event
from noeta_server.programs.agent.run import AgentRun
from noeta_server.sdk.context import Park, SpawnRefused, TaskView, ToolContext
from noeta_server.sdk.tool import BadArguments, Tool, ToolError, ToolOutput, unknown_outcome
from noeta_server.telemetry import tracing
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)


async def run_tools(run: AgentRun, step: StartTools) -> None:
    log, verdicts = run.log, step.verdicts
    intent = []
    for verdict in verdicts:
        if not verdict.retry_safe:
            log.before_unsafe_effect()
        event = pb.Event()
        event.tool_started.call.CopyFrom(verdict.use)
        intent.append(event)
    if (await log.commit(intent)).withheld:
        return
    run.verdicts.clear()
    calls = log.state.history.calls
    if log.cancel_unread:
        log.stage(
            [events.not_started(v.use.id, "This call never started: it was cancelled.") for v in verdicts]
        )
    elif len(verdicts) == 1:
        call = calls[verdicts[0].use.id]
        with log:
            context, outcome = await _perform(run, call, verdicts[0])
        _stage(run, *await _conclude(run, call, context, outcome))
    else:
        await _run_together(run, [(calls[verdict.use.id], verdict) for verdict in verdicts])


async def resume_tool(run: AgentRun, step: Resume) -> None:
    """Make the result of a parked call, from what it waited for."""
    call = step.call
    with run.log:
        context, outcome = await _perform(run, call, None)
    _stage(run, *await _conclude(run, call, context, outcome))


async def _run_together(run: AgentRun, calls: list[tuple[Call, Verdict]]) -> None:
    log = run.log

    async def one(call: Call, verdict: Verdict) -> tuple[list[TaskView], pb.Event]:
        return await _conclude(run, call, *await _perform(run, call, verdict))

    pending = {asyncio.create_task(one(*each)) for each in calls}
    try:
        while pending:
            with log:
                await asyncio.wait(pending, return_when=asyncio.FIRST_COMPLETED)
            async with log.lock:
                for task in [task for task in pending if task.done()]:
                    pending.remove(task)
                    _stage(run, *task.result())
                # The last result shares its append with the next intent; the others must not wait.
                if pending:
                    await log.commit()
    finally:
        await cancel_and_wait(pending)


async def _perform(
    run: AgentRun, call: Call, verdict: Verdict | None
) -> tuple[ToolContext, ToolOutput | pb.Event]:
    """Run a call, or with no verdict resume it. It ends in an output, or in the event that parks it."""
    owner, tool = run.agent.tools.get(call.use.name) or ("tools", None)
    context = ToolContext(run, owner, call.id)
    if tool is None:
        return context, ToolOutput(f"The tool {call.use.name} was removed while this call waited.", True)
    try:
        work = user_code.run(_call, tool, context, verdict)
        timed = work if tool.timeout is None else _within(tool.timeout, work)
        return context, await (tracing.spans.tool(call.use.name, call.id, timed) if tracing.spans else timed)
    except user_code.Failed as failure:
        errors = list(user_code.leaves(failure.error))
        if all(isinstance(error, ToolError | BadArguments | SpawnRefused) for error in errors):
            return context, ToolOutput("; ".join(map(user_code.message_of, errors)), is_error=True)
        _log.info("the tool %s raised in task %s", call.use.name, context.task_id, exc_info=failure.error)
        return context, ToolOutput(str(failure), is_error=True)


async def _call(tool: Tool, context: ToolContext, verdict: Verdict | None) -> ToolOutput | pb.Event:
    value = await (
        tool.run(context, verdict.arguments) if verdict else tool.resume(context, context.settled())
    )
    if type(value) is str:
        return ToolOutput(value)
    try:
        return parked_event(context.call_id, value) if isinstance(value, Park) else checked_output(value)
    except ToolError:
        raise
    except Exception as error:
        raise ToolError(f"The tool ran, but its result cannot be used: {user_code.describe(error)}") from None


async def _within(seconds: float, work: Awaitable[ToolOutput | pb.Event]) -> ToolOutput | pb.Event:
    try:
        async with asyncio.timeout(seconds):
            return await work
    except TimeoutError:
        return unknown_outcome(f"it timed out after {seconds:g} s")


async def _conclude(
    run: AgentRun, call: Call, context: ToolContext, outcome: ToolOutput | pb.Event
) -> tuple[list[TaskView], pb.Event]:
    views: list[TaskView] = [context]
    if not isinstance(outcome, ToolOutput):
        return views, outcome
    for plugin in run.agent.hooks["after_tool"]:
        try:
            changed, view = await call_hook(run, plugin, "after_tool", call.use, outcome)
            # It is checked even if the hook returned nothing, since the hook may have changed it in place.
            outcome = user_code.call(checked_output, changed if isinstance(changed, ToolOutput) else outcome)
        except (HookFailed, user_code.Failed) as failure:
            # The hook may have been there to redact it.
            why = clip(str(failure), events.ERROR_CHARS)
            outcome = ToolOutput(f"The call ran, but its output is withheld: {why}", is_error=True)
            break
        views.append(view)
    return views, await finished_event(context, call, outcome)


def _stage(run: AgentRun, views: list[TaskView], event: pb.Event) -> None:
    for view in views:
        run.stage_view(view)
    run.log.stage((event,))
