"""Carrying out the steps that start effects: a model call, tool calls, and the wait before a retry."""

from contextlib import nullcontext

from noeta_client import v1 as pb
from noeta_server.kernel.agent import waiting
from noeta_server.kernel.agent.steps import AwaitRetry, CallModel, HandOff, Resume, StartTools
from noeta_server.kernel.task import events
from noeta_server.programs.agent.calls.tool_effect import ToolRun
from noeta_server.programs.agent.calls.vetting import refuse_unknown_tools
from noeta_server.programs.agent.deploys import new_prompts
from noeta_server.programs.agent.hooks import run_turn_hooks
from noeta_server.programs.agent.model.budgets import BARRED, check_budget
from noeta_server.programs.agent.model.model_effect import ModelCall, model_named
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner import effects, model_calls
from noeta_server.runner.live import LiveReply
from noeta_server.runner.stops import Interrupted

# Parking would take about as long as a wait this short.
_INSTANT_S = 0.05


async def call_model(run: AgentRun, _: CallModel) -> None:
    log, state, run.partial = run.log, run.state, None
    try:
        models = run.models()
    except ValueError as error:
        log.stage([events.turn_failed("llm_error", str(error))])
        return
    if models is not run.listed:
        for each in models:
            await each.load_listing()
        run.listed = models
    # When nothing has happened since a try failed, the same request is sent again under the same intent.
    again = state.seq == run.retry_seq
    if not state.turn.model_calls and run.agent.on_edit == "update":
        log.stage(new_prompts(state, run.agent))
    if not again and run.agent.hooks["before_model"] and not await run_turn_hooks(run, "before_model"):
        return
    model = model_named(models, state.turn.fallback)
    request, live = run.request(), LiveReply(run.environment.publisher, log.task_id)
    request_hash = run.hasher.digest(model.name, request, state.history.conversation.rewrites)
    call = ModelCall(log, run.model_policy, models, model, request, live, run.outgoing, request_hash)
    may_leave = run.may_leave
    result = await model_calls.start(call, may_leave=may_leave, has_fallback=call.has_fallback, again=again)
    if result.withheld == pb.WITHHELD_MODEL_PAUSED:
        if record := call.passed_over(result.detail):
            log.stage([record])
            return
        result = await model_calls.start(call, may_leave=may_leave)
    if result.withheld:
        check_budget(result)
        if reason := BARRED.get(result.withheld):
            log.stage([call.barred(reason, result.detail)])
        return
    run.called_aside_at = None
    progress = state.turn.model_call
    live.seq, failures = log.committed, progress.failures
    if run.outgoing.may_differ:
        call.request = await run.outgoing.prepare(request, model, call.repair)
    try:
        await effects.perform(call)
    except Interrupted:
        run.partial = live.so_far()
        raise
    finally:
        live.close()
    run.retry_seq = state.seq if progress.failures > failures and len(models) == 1 else 0
    refuse_unknown_tools(run)


async def run_tools(run: AgentRun, step: StartTools) -> None:
    log, calls = run.log, run.state.history.calls
    runs = [ToolRun(run, calls[verdict.use.id], verdict) for verdict in step.verdicts]
    if (await effects.start(log, runs)).withheld:
        return
    run.verdicts.clear()
    if log.cancel_unread:
        log.stage(
            [events.not_started(each.call_id, "This call never started: it was cancelled.") for each in runs]
        )
    elif len(runs) == 1:
        await effects.perform(runs[0])
    else:
        await _run_together(run, runs)


async def _run_together(run: AgentRun, runs: list[ToolRun]) -> None:
    log, running = run.log, effects.Running(run.log)
    for each in runs:
        running.add(each)
    try:
        while running:
            with log.interruptible:
                await log.wait_until(lambda: running.finished)
            async with log.lock:
                running.stage_finished()
                # The last result shares its append with the next intent; the others must not wait.
                if running:
                    await log.commit()
    finally:
        await running.close()


async def hand_off(run: AgentRun, step: HandOff) -> None:
    result = await run.log.commit([events.core(handed_off=pb.HandOff(agent=step.agent))])
    if result.withheld == pb.WITHHELD_CHILD_REFUSED:
        failure = events.turn_failed("bad_config", f"the task cannot be handed off: {result.detail}")
        run.log.stage([events.core(hand_off_asked=pb.HandOff()), failure])


async def resume_tool(run: AgentRun, step: Resume) -> None:
    """Make the result of a parked call, from what it waited for."""
    # It has no intent, which is when the other effects fetch the task's secrets.
    await run.log.fetch_secrets()
    await effects.perform(ToolRun(run, step.call, None))


async def await_retry(run: AgentRun, step: AwaitRetry) -> None:
    wait_s, holds = step.until - run.now(), run.environment.retry_holds
    if wait_s > run.log.hold_s or (wait_s > _INSTANT_S and holds.locked()):
        await park(run, waiting.for_retry(run.state, step.until))
        return
    async with holds if wait_s > _INSTANT_S else nullcontext():
        await run.log.commit()
        if not await _wait_on_claim(run, step.until):
            run.waited_until = step.until


async def park(run: AgentRun, event: pb.Event) -> None:
    """Commit a Waiting or a TaskEnded. The claim is kept only while a job that is bound to it runs."""
    log = run.log
    result = await log.commit((event,), keep_claim=bool(run.jobs.running) and event.HasField("waiting"))
    if log.held and not result.withheld:
        await _wait_on_claim(run, event.waiting.until if event.waiting.HasField("until") else None)


async def _wait_on_claim(run: AgentRun, until: float | None) -> bool:
    """Return whether something happened before that time."""
    log = run.log

    def happened() -> bool:
        return log.draining or log.has_input or run.jobs.any_finished()

    await log.wait_until(happened, None if until is None else until - run.now())
    return happened()
