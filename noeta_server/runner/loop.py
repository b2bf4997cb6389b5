"""The agent loop: decide, commit, act. Recovery is this same loop on a freshly folded log."""

from noeta_client import v1 as pb
from noeta_server.kernel.decide import decide
from noeta_server.kernel.endings import force_end
from noeta_server.kernel.state import Phase
from noeta_server.kernel.steps import CallModel, Post, Record, Resume, StartTools, Step, Vet, Yield
from noeta_server.runner.hooks import review_answer, run_start_hooks, take_input
from noeta_server.runner.host import CannotRun
from noeta_server.runner.log import Interrupted
from noeta_server.runner.model_step import call_model
from noeta_server.runner.run import AgentRun
from noeta_server.runner.tool_step import resume_tool, run_tools
from noeta_server.runner.vetting import vet


async def drive(run: AgentRun) -> None:
    log = run.log
    state, now = log.state, log.link.now
    try:
        await _begin(run)
        while log.held and not log.draining:
            await _review(run)
            if run.jobs.running or log.posts or log.inbox_last > state.inbox_through:
                await _catch_up(run)
                await _review(run)
            try:
                await _perform(run, decide(state, run.verdicts, now(), run.partial))
            except Interrupted:
                await log.settle()
    finally:
        if run.jobs.running:
            await run.jobs.cancel()


async def _begin(run: AgentRun) -> None:
    log, agent = run.log, run.agent
    state = log.state
    try:
        if run.cwd is not run.host.workspace and not run.cwd.is_relative_to(run.host.workspace):
            raise ValueError(f"cwd {state.config.cwd!r} is outside the runner's workspace")
        opening = () if state.started else (agent.prompts_event(), agent.pins_event)
    except ValueError as error:
        await log.commit(force_end(state, (), pb.TASK_STATUS_FAILED, f"bad_config: {error}"))
        return
    if not opening and state.history.pins != agent.pins:
        _check_pins(run)
        log.stage((agent.pins_event,))
    log.stage(opening)
    await run_start_hooks(run, "on_start" if opening else "on_pickup")


def _check_pins(run: AgentRun) -> None:
    """A task must not go on without a plugin that it relied on, which may have been a gate."""
    for pin in (run.log.state.history.pins or pb.Plugins()).pins:
        if pin.source == "app" and pin.name not in run.agent.plugin_names:
            raise CannotRun(f"the task is pinned to the plugin {pin.name!r}, which this runner lacks")


async def _review(run: AgentRun) -> None:
    """Show plugins a finished turn's answer: once, and again after input, which may change the config."""
    state = run.log.state
    if state.turn.phase is Phase.FINISHED:
        seen = state.turn.model_calls, state.input_seq, state.history.replies
        if seen != run.reviewed:
            run.reviewed = seen
            await review_answer(run)


async def _catch_up(run: AgentRun) -> None:
    """Bring in what happened outside the loop: finished jobs, and the inbox."""
    log = run.log
    for view in run.jobs.collect():
        run.stage_view(view)
    # Leaving the fetch to the next step's commit would make a steering message miss that step.
    known = log.inbox_last
    while log.posts or log.unread or log.state.inbox_through < known:
        await (take_input(run) if log.unread else log.commit())


async def _perform(run: AgentRun, step: Step) -> None:
    log = run.log
    match step:
        case CallModel():
            run.partial = None
            await call_model(run)
        case Vet():
            run.verdicts[step.call.id] = await vet(run, step.call)
        case StartTools():
            await run_tools(run, step.verdicts)
        case Resume():
            await resume_tool(run, step.call)
        case Record():
            run.partial = None
            log.stage(step.events)
            log.posts += step.posts
        case Post():
            log.posts += step.posts
        case Yield():
            keep = bool(run.jobs.running) and step.event.HasField("waiting")
            result = await log.commit((step.event,), keep_claim=keep)
            if log.held and not result.withheld:
                await _wait_on_claim(run, step.event.waiting)


async def _wait_on_claim(run: AgentRun, waiting: pb.Waiting) -> None:
    log = run.log
    timeout_s = waiting.until - log.link.now() if waiting.HasField("until") else None
    await log.wait_until(
        lambda: log.inbox_last > log.state.inbox_through or run.jobs.any_finished(), timeout_s
    )
