"""Calling plugins' hooks, and what each kind of hook can bring about."""

import asyncio
import inspect
from collections.abc import Awaitable
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.kernel.agent.state import Phase
from noeta_server.kernel.task import events
from noeta_server.kernel.task.errors import Failed
from noeta_server.kernel.task.events import Results
from noeta_server.programs.agent.model.budgets import OverBudget
from noeta_server.programs.agent.model.side_calls import ModelDown, can_be_put_off
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner import user_code
from noeta_server.runner.model_calls import LimitReached
from noeta_server.sdk.context import TaskView, take_recorded
from noeta_server.sdk.plugin import Allow, Ask, Deny, Plugin, Rewrite
from noeta_server.sdk.tool import ToolOutput
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)
# The loop calls these again after a wait, so a spent budget, a limit or an outage only puts them off.
_REPEATABLE = ("before_model", "before_tool", "on_answer")
_RETURNS: dict[str, tuple[type, ...]] = {
    "on_input": (Deny,),
    "before_model": (),
    "before_tool": (Allow, Deny, Ask, Rewrite),
    "after_tool": (ToolOutput,),
    "on_answer": (),
}


class HookFailed(Exception):
    """A hook raised or ran out of time. What it had recorded is dropped."""


async def call_hook(run: AgentRun, plugin: Plugin, hook: str, *arguments: object) -> tuple[Any, Results]:
    """Return what the hook returned, and what it recorded."""
    view = TaskView(run, plugin.name)
    try:
        result = user_code.call(getattr(plugin, hook), view, *arguments)
        if result is not None and inspect.isawaitable(result):
            result = await _finish(run, hook, result)
        if result is not None and not isinstance(result, kinds := _RETURNS.get(hook, (object,))):
            # Ignoring it could let through what the hook meant to stop or to redact.
            wanted = " or ".join([*(f"{kind.__name__}(...)" for kind in kinds), "None"])
            raise Failed(TypeError(f"it must return {wanted}, not a {type(result).__name__}"))
    except Failed as failure:
        if isinstance(failure.error, OverBudget | ModelDown | LimitReached) and hook in _REPEATABLE:
            raise failure.error from None
        _log.warning("%s.%s failed in task %s", plugin.name, hook, view.task_id, exc_info=failure.error)
        raise HookFailed(clip(f"{plugin.name}.{hook} failed: {failure}", events.ERROR_CHARS)) from failure
    return result, take_recorded(view)


async def _finish(run: AgentRun, hook: str, awaitable: Awaitable[object]) -> object:
    limit_s = None if hook == "before_model" else run.environment.settings.hook_timeout_s
    token = can_be_put_off.set(hook in _REPEATABLE)
    try:
        async with asyncio.timeout(limit_s):
            work = user_code.run(lambda: awaitable)
            return await (run.log.while_preparing(work) if hook.startswith("before_") else work)
    except TimeoutError:
        raise Failed(TimeoutError(f"it took over {limit_s:g} s")) from None
    finally:
        can_be_put_off.reset(token)
        # An unread cancel keeps a hook from starting at all.
        if inspect.iscoroutine(awaitable) and inspect.getcoroutinestate(awaitable) == inspect.CORO_CREATED:
            awaitable.close()


async def run_turn_hooks(run: AgentRun, hook: str) -> bool:
    """Run hooks that may change the course of the turn. Return whether it is still as it was."""
    state = run.log.state
    phase = state.turn.phase
    for plugin in run.agent.hooks[hook]:
        # Each sees the answer as those before it have left it.
        arguments = (state.turn.answer,) if phase is Phase.FINISHED else ()
        try:
            _, recorded = await call_hook(run, plugin, hook, *arguments)
            if recorded.events or recorded.posts:
                run.log.stage_results(recorded)
        except HookFailed as failure:
            run.log.stage([events.turn_failed("internal_error", str(failure))])
        if state.turn.phase is not phase or state.turn.failure:
            return False
    return True


async def run_start_hooks(run: AgentRun, hook: str) -> None:
    for plugin in run.agent.hooks[hook]:
        try:
            run.log.stage_results((await call_hook(run, plugin, hook))[1])
        except HookFailed as failure:
            run.log.stage([events.notice(str(failure), "hook_failed")])


async def review_answer(run: AgentRun) -> None:
    turn = run.log.state.turn
    if turn.phase is Phase.FINISHED and not (turn.failure or turn.stopped):
        await run_turn_hooks(run, "on_answer")


async def take_input(run: AgentRun, items: list[pb.InboxItem]) -> None:
    """Copy inbox items into the log, with what plugins make of them."""
    log = run.log
    batch: list[pb.InboxItem] = []
    for item in items:
        recorded, denial = await _on_input(run, item)
        if denial is None and not recorded:
            batch.append(item)
            continue
        # An erasure names a whole InputTaken, so an item that a hook acted on has one to itself.
        log.stage(map(events.input_taken, filter(None, (batch, [item]))))
        batch = []
        seq = log.state.seq
        for results in recorded:
            log.stage_results(results)
        if denial is not None:
            reason = clip(denial.reason, events.ERROR_CHARS)
            log.stage([events.core(erased=pb.Erased(seqs=[seq])), events.notice(reason, "input_blocked")])
    log.stage([events.input_taken(batch)] if batch else ())


async def _on_input(run: AgentRun, item: pb.InboxItem) -> tuple[list[Results], Deny | None]:
    recorded = []
    for plugin in run.agent.hooks["on_input"]:
        try:
            result, results = await call_hook(run, plugin, "on_input", item)
        except HookFailed as failure:
            result, results = Deny(str(failure)), Results([events.notice(str(failure), "hook_failed")])
        if results.events or results.posts:
            recorded.append(results)
        if result is not None and item.body.message.message.origin == pb.ORIGIN_HUMAN:
            return recorded, result
    return recorded, None
