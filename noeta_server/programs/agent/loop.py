"""The agent loop: decide, commit, act. Recovery is this same loop on a freshly folded log."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from noeta_client import v1 as pb
from noeta_server.kernel.agent.decide import decide
from noeta_server.kernel.agent.endings import force_end
from noeta_server.kernel.agent.state import Phase
from noeta_server.kernel.agent.steps import (
    AwaitRetry,
    CallModel,
    HandOff,
    Post,
    Resume,
    RunFramework,
    StartTools,
    Step,
    Vet,
    Yield,
)
from noeta_server.kernel.agent.waiting import for_budget, for_retry
from noeta_server.kernel.task import events
from noeta_server.kernel.task.events import Results
from noeta_server.programs.agent.calls.vetting import vet
from noeta_server.programs.agent.changing import ChangingAgent
from noeta_server.programs.agent.definition import LoadedAgent
from noeta_server.programs.agent.deploys import check_plugins, on_pickup
from noeta_server.programs.agent.framework.driver import run_framework
from noeta_server.programs.agent.hooks import review_answer, run_start_hooks, take_input
from noeta_server.programs.agent.model.budgets import OverBudget
from noeta_server.programs.agent.model.side_calls import ModelDown
from noeta_server.programs.agent.run import AgentRun
from noeta_server.programs.agent.steps import await_retry, call_model, hand_off, park, resume_tool, run_tools
from noeta_server.runner.model_calls import LimitReached
from noeta_server.runner.stops import Interrupted

_FINISHED = Phase.FINISHED


async def drive(run: AgentRun, changing: ChangingAgent | None = None) -> None:
    log = run.log
    state, now, by_framework = log.state, log.link.now, run.agent.framework is not None
    try:
        await _begin(run)
        while log.held and not log.draining:
            try:
                if state.turn.phase is _FINISHED:
                    await _review(run)
                if run.jobs.running or log.posts or log.has_input:
                    await _catch_up(run)
                    await _review(run)
                if state.history.plugin_error:
                    check_plugins(state)
                if changing and (newer := changing.current()) is not run.agent:
                    _take_changes(run, newer)
                step = decide(state, run.verdicts, max(now(), run.waited_until), run.partial, by_framework)
                if changing and run.agent.unavailable and isinstance(step, CallModel | Vet):
                    await _wait_for_tools(run, changing.wait_seconds())
                    continue
                await _PERFORM[type(step)](run, step)
            except Interrupted:
                await log.settle()
            except OverBudget as spent:
                await _wait_for_budget(run, str(spent))
            except ModelDown as down:
                await _wait_for_model(run, down.retry)
            except LimitReached as reached:
                await _wait_for_limit(run, reached.model)
    finally:
        if run.jobs.running:
            await run.jobs.cancel()


async def _begin(run: AgentRun) -> None:
    log, state = run.log, run.state
    hook = "on_pickup" if state.started else "on_start"
    try:
        if run.cwd is not run.environment.workspace and not run.cwd.is_relative_to(run.environment.workspace):
            raise ValueError(f"cwd {state.config.cwd!r} is outside the runner's workspace")
        changes = on_pickup(state, run.agent, log.unread)
    except ValueError as error:
        await log.commit(force_end(state, (), pb.TASK_STATUS_FAILED, f"bad_config: {error}"))
        return
    log.stage(changes)
    await run_start_hooks(run, hook)


async def _review(run: AgentRun) -> None:
    """Show plugins a finished turn's answer: once, and again after input, which may change the config."""
    check_plugins(state := run.state)
    if state.turn.phase is Phase.FINISHED and state.cancel is None:
        seen = state.turn.model_calls, state.input_seq, state.history.replies
        if seen != run.reviewed:
            run.reviewed = seen
            await review_answer(run)


async def _catch_up(run: AgentRun) -> None:
    """Bring in what happened outside the loop: finished jobs, and the inbox."""
    check_plugins(run.state)
    for results in run.jobs.collect():
        run.log.stage_results(results)
    await run.log.catch_up(partial(take_input, run) if run.agent.hooks["on_input"] else None)


async def _record(run: AgentRun, step: Results) -> None:
    run.partial = None
    run.log.stage_results(step)


async def _post(run: AgentRun, step: Post) -> None:
    run.log.posts += step.posts


def _yield(run: AgentRun, step: Yield) -> Awaitable[None]:
    return park(run, step.event)


async def _wait_for_budget(run: AgentRun, why: str) -> None:
    log = run.log
    await log.settle()
    run.reviewed = None
    if log.has_input or run.jobs.any_finished():
        await _catch_up(run)
    else:
        await park(run, for_budget(why))


async def _wait_for_model(run: AgentRun, retry: pb.Retry) -> None:
    """A hook's own model call met an outage. The hook is called again after the wait."""
    await run.log.settle()
    run.reviewed = None
    run.log.stage([events.core(retry=retry)])
    await park(run, for_retry(run.state, retry.until))


async def _wait_for_limit(run: AgentRun, model: str) -> None:
    """The step, and any hook that asked for the call, is taken again when the task's turn comes."""
    await run.log.settle()
    run.reviewed = run.called_aside_at = None
    if not run.jobs.running:
        await run.log.wait_for_limit(model)


def _take_changes(run: AgentRun, newer: LoadedAgent) -> None:
    run.agent = newer
    # Calls that have not started are judged again, since their tools may have changed.
    run.verdicts.clear()
    if run.state.started:
        run.log.stage(on_pickup(run.state, newer, run.log.unread))


async def _wait_for_tools(run: AgentRun, seconds: float) -> None:
    """Without its tools, the model might give up on the task, or answer from guesswork."""
    run.log.stage([events.notice(f"Waiting, because {run.agent.unavailable}", "tools_unavailable")])
    await park(run, for_retry(run.state, run.now() + seconds))


_PERFORM: dict[type[Step], Callable[[AgentRun, Any], Awaitable[None]]] = {
    CallModel: call_model,
    RunFramework: run_framework,
    Vet: vet,
    HandOff: hand_off,
    StartTools: run_tools,
    Resume: resume_tool,
    AwaitRetry: await_retry,
    Results: _record,
    Post: _post,
    Yield: _yield,
}
