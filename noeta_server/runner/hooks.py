"""Calling plugins' hooks, and what each kind of hook can bring about."""

import asyncio
import inspect
import logging
from collections.abc import Awaitable
from typing import Any

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost
from noeta_server.context import TaskView
from noeta_server.kernel import events
from noeta_server.kernel.state import Phase
from noeta_server.plugins.base import Deny, Plugin
from noeta_server.runner.log import Interrupted
from noeta_server.runner.run import AgentRun

_log = logging.getLogger(__name__)
# A hook that takes longer than this stops sharing its append with the previous step's result.
_PROMPT_S = 0.02


class HookFailed(Exception):
    """A hook raised or ran out of time. What it had recorded is dropped."""


async def call_hook(run: AgentRun, plugin: Plugin, hook: str, *arguments: object) -> tuple[Any, TaskView]:
    view = TaskView(run, plugin.name)
    try:
        result = getattr(plugin, hook)(view, *arguments)
        if result is not None and inspect.isawaitable(result):
            async with asyncio.timeout(None if hook == "before_model" else run.host.settings.hook_timeout_s):
                result = await (ahead_of_a_step(run, result) if hook.startswith("before_") else result)
    except (Interrupted, ClaimLost):
        raise
    except Exception as error:
        _log.warning("%s.%s failed in task %s", plugin.name, hook, view.task_id, exc_info=True)
        raise HookFailed(f"{plugin.name}.{hook} failed: {type(error).__name__}: {error}") from error
    return result, view


async def ahead_of_a_step(run: AgentRun, work: Awaitable[Any]) -> Any:
    """Await work for the next step, which a cancel may interrupt and a result must not wait for."""
    log, flushes = run.log, []
    timer = asyncio.get_running_loop().call_later(
        _PROMPT_S, lambda: flushes.append(asyncio.ensure_future(log.commit_aside())) if log.staged else None
    )
    try:
        with log:
            return await work
    finally:
        timer.cancel()
        if inspect.iscoroutine(work):
            work.close()
        for flush in flushes:
            await flush


async def run_turn_hooks(run: AgentRun, hook: str) -> bool:
    """Run hooks that may change the course of the turn. Return whether it is still as it was."""
    state = run.log.state
    phase = state.turn.phase
    for plugin in run.agent.hooks[hook]:
        # Each sees the answer as those before it have left it.
        arguments = (state.turn.answer,) if phase is Phase.FINISHED else ()
        try:
            run.stage_view((await call_hook(run, plugin, hook, *arguments))[1])
        except HookFailed as failure:
            run.log.stage([events.turn_failed("internal_error", str(failure))])
        if state.turn.phase is not phase or state.turn.failure:
            return False
    return True


async def run_start_hooks(run: AgentRun, hook: str) -> None:
    for plugin in run.agent.hooks[hook]:
        try:
            run.stage_view((await call_hook(run, plugin, hook))[1])
        except HookFailed as failure:
            run.log.stage([events.notice(str(failure), "hook_failed")])


async def review_answer(run: AgentRun) -> None:
    turn = run.log.state.turn
    if turn.phase is Phase.FINISHED and not (turn.failure or turn.stopped):
        await run_turn_hooks(run, "on_answer")


async def take_input(run: AgentRun) -> None:
    """Copy the unread items into the log."""
    log = run.log
    items = [item for item in log.unread if item.seq > log.state.inbox_through]
    log.unread = []
    if not run.agent.hooks["on_input"]:
        log.stage([events.input_taken(items)] if items else ())
        return
    batch: list[pb.InboxItem] = []
    for item in items:
        views, denial = await _on_input(run, item)
        if denial is None and not views:
            batch.append(item)
            continue
        # An erasure names a whole InputTaken, so an item that a hook acted on has one to itself.
        log.stage(map(events.input_taken, filter(None, (batch, [item]))))
        batch = []
        seq = log.state.seq
        for view in views:
            run.stage_view(view)
        if denial is not None:
            log.stage(
                [events.core(erased=pb.Erased(seqs=[seq])), events.notice(denial.reason, "input_blocked")]
            )
    log.stage([events.input_taken(batch)] if batch else ())


async def _on_input(run: AgentRun, item: pb.InboxItem) -> tuple[list[TaskView], Deny | None]:
    views = []
    for plugin in run.agent.hooks["on_input"]:
        try:
            result, view = await call_hook(run, plugin, "on_input", item)
        except HookFailed as failure:
            result, view = Deny(str(failure)), TaskView(run, plugin.name)
            view.notify(str(failure), kind="hook_failed")
        if view.held_events or view.held_posts:
            views.append(view)
        if isinstance(result, Deny) and item.body.message.message.origin == pb.ORIGIN_HUMAN:
            return views, result
    return views, None
