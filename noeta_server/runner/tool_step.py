"""The tool step: commit ToolStarted, run the calls, stage each result as it comes."""

import asyncio
from collections.abc import Awaitable

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost
from noeta_server.background import cancel_and_wait
from noeta_server.context import Park, SpawnRefused, TaskView, ToolContext
from noeta_server.kernel import events
from noeta_server.kernel.state import Call
from noeta_server.kernel.steps import Resume, StartTools, Verdict
from noeta_server.runner.hooks import HookFailed, call_hook
from noeta_server.runner.results import finished_event
from noeta_server.runner.run import AgentRun
from noeta_server.telemetry import tracing
from noeta_server.telemetry.logs import discreet_logger
from noeta_server.tools.base import BadArguments, ToolError, ToolOutput, to_blocks, unknown_outcome

_log = discreet_logger(__name__)


async def run_tools(run: AgentRun, step: StartTools) -> None:
    log, verdicts = run.log, step.verdicts
    intent = []
    for verdict in verdicts:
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
) -> tuple[ToolContext, ToolOutput | Park]:
    """Run a call, or with no verdict resume it. Whatever the tool does becomes an output."""
    owner, tool = run.agent.tools.get(call.use.name) or ("tools", None)
    context = ToolContext(run, owner, call.id)
    try:
        if tool is None:
            raise ToolError(f"The tool {call.use.name} was removed while this call waited.")
        work = tool.run(context, verdict.arguments) if verdict else tool.resume(context, context.settled())
        timed = work if tool.timeout is None else _within(tool.timeout, work)
        value = await (tracing.spans.tool(call.use.name, call.id, timed) if tracing.spans else timed)
        if isinstance(value, str):
            return context, ToolOutput(value)
        return context, value if isinstance(value, ToolOutput | Park) else ToolOutput(to_blocks(value))
    except (ToolError, BadArguments, SpawnRefused) as error:
        return context, ToolOutput(str(error), is_error=True)
    except BaseException as error:
        # A tool's own SystemExit or stray CancelledError must not take the runner or the task with it.
        task = asyncio.current_task()
        if isinstance(error, ClaimLost | KeyboardInterrupt | GeneratorExit) or (task and task.cancelling()):
            raise asyncio.CancelledError if isinstance(error, Exception) else error from None
        _log.info("the tool %s raised in task %s", call.use.name, context.task_id, exc_info=True)
        return context, ToolOutput(f"{type(error).__name__}: {error}", is_error=True)


async def _within(seconds: float, work: Awaitable[object]) -> object:
    try:
        async with asyncio.timeout(seconds) as limit:
            return await work
    except TimeoutError:
        if not limit.expired():
            raise
    return unknown_outcome(f"it timed out after {seconds:g} s")


async def _conclude(
    run: AgentRun, call: Call, context: ToolContext, outcome: ToolOutput | Park
) -> tuple[list[TaskView], pb.Event]:
    views: list[TaskView] = [context]
    if isinstance(outcome, Park):
        parked = pb.Parked(call_id=call.id, on=outcome.on, keys=outcome.keys, detail_json=outcome.detail_json)
        return views, events.core(parked=parked)
    for plugin in run.agent.hooks["after_tool"]:
        try:
            changed, view = await call_hook(run, plugin, "after_tool", call.use, outcome)
        except HookFailed as failure:
            # The hook may have been there to redact it.
            outcome = ToolOutput(f"The call ran, but its output is withheld: {failure}", is_error=True)
            break
        views.append(view)
        outcome = changed if isinstance(changed, ToolOutput) else outcome
    return views, await finished_event(context, call, outcome)


def _stage(run: AgentRun, views: list[TaskView], event: pb.Event) -> None:
    for view in views:
        run.stage_view(view)
    run.log.stage((event,))
