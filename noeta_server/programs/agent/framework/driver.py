"""Driving a framework's run: do what its code waits for, until it answers or the task must wait."""

import asyncio
from functools import partial

from noeta_client import v1 as pb
from noeta_client.contract.limits import ITEM_BYTES
from noeta_client.contract.text import clean, clip
from noeta_client.errors import NoetaError
from noeta_server.background import cancel_and_wait
from noeta_server.kernel.agent import calls, journal, waiting
from noeta_server.kernel.agent.endings import close_calls
from noeta_server.kernel.agent.state import Phase
from noeta_server.kernel.agent.steps import RunFramework, Yield
from noeta_server.kernel.task import events
from noeta_server.kernel.task.errors import Failed, causes
from noeta_server.kernel.task.events import Results
from noeta_server.programs.agent.framework.calls import Calls
from noeta_server.programs.agent.framework.effects import FrameworkModelCall
from noeta_server.programs.agent.framework.requests import ForCall, Request
from noeta_server.programs.agent.framework.starting import Starter, TurnFailed
from noeta_server.programs.agent.framework.turn import JournaledTurn
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner import effects, user_code
from noeta_server.runner.stops import Blocked
from noeta_server.sdk.framework import CannotReplay, Framework, MessageRejected
from noeta_server.telemetry.logs import discreet_logger

_log = discreet_logger(__name__)
# The framework's code gets this long to ask for more, before results are committed alone or the task parks.
_QUIET_S = 0.02
# How long an unsafe tool that the framework has stopped waiting for may go on, so that its outcome is known.
_GRACE_S = 5.0
# How long a replay's other branches get to ask for a recorded call, before a new one is taken for a repeat.
_CATCH_UP_S = 3.0


async def run_framework(run: AgentRun, _: RunFramework) -> None:
    log, state, framework, run.partial = run.log, run.state, run.agent.framework, None
    assert framework is not None
    if state.config.model or state.config.effort:
        detail = f"{framework.name} chooses this agent's model and effort, so the task's config may not"
        log.stage([*close_calls(state, "the turn failed"), events.turn_failed("bad_config", detail)])
        return
    if any(call.inherited for call in state.history.calls.values()):
        log.stage(close_calls(state, "this task was forked from the one that made the call"))
    if state.history.journal is None or not state.history.journal.running:
        log.stage([journal.record("began", framework.name)])
    await _Driver(run, framework).drive()


class _Driver:
    def __init__(self, run: AgentRun, framework: Framework) -> None:
        recorded = run.state.history.journal
        assert recorded is not None
        self._run, self._log, self._state, self._journal = run, run.log, run.state, recorded
        self._framework, self._calls = framework, Calls(run.log, recorded, framework)
        self._turn, self._running = JournaledTurn(run, recorded), effects.Running(run.log)
        self._starter = Starter(run, self._turn, self._calls, self._running)
        self._requests: list[Request] = []
        # Why the run must be left, once the effects in flight have ended.
        self._leaving: Exception | None = None
        # The requests to people that were last committed while effects kept the claim.
        self._listed: pb.Event | None = None

    async def drive(self) -> None:
        log = self._log
        await self._turn.load()
        self._function = asyncio.create_task(self._answer())
        self._function.add_done_callback(lambda _: log.changed.set())
        try:
            while log.held and await self._go_on():
                pass
        except TurnFailed as failure:
            log.stage([*close_calls(self._state, "the turn failed"), failure.event])
        finally:
            self._turn.closed = True
            for request in self._requests:
                if isinstance(request.effect, FrameworkModelCall):
                    request.effect.live.close()
            await self._running.close()
            if not self._function.done():
                await cancel_and_wait([self._function])
            for request in (*self._requests, *self._turn.requests):
                request.done.cancel()

    async def _answer(self) -> str | Failed:
        try:
            return await user_code.run(partial(self._framework.run, self._turn))
        except Failed as failure:
            return failure

    async def _go_on(self) -> bool:
        """One pass. Return False to leave the run."""
        log, state = self._log, self._state
        self._collect()
        if self._turn.store_error is not None:
            raise self._turn.store_error
        if state.config.approval_timeout:
            log.posts += waiting.due_posts(state, self._run.now())
        if log.posts or log.has_input:
            await log.catch_up()
            self._collect()
        if state.cancel is not None or state.turn.stopping or state.turn.phase is not Phase.OPEN:
            self._keep_partial_reply()
            return False
        if not self._running:
            if self._leaving is not None:
                raise self._leaving
            if self._function.done():
                self._end(self._function.result())
                return False
            if log.draining:
                return False
        if not await self._start_next():
            await self._wait()
        return True

    def _collect(self) -> None:
        """Stage what has come from the framework's code and from running effects."""
        log, turn = self._log, self._turn
        records, turn.records = turn.records, []
        log.stage(records)
        self._requests += turn.requests
        turn.requests.clear()
        finished = self._running.stage_finished()
        for request in self._requests:
            effect = request.effect
            if effect in finished:
                request.effect = None
                if isinstance(effect, FrameworkModelCall):
                    self._starter.model_calls_running -= 1
                    effect.live.close()
                    log.stage(effect.reply_events())
                if isinstance(request, ForCall) or request.key in self._journal.results:
                    request.settle()
            elif effect is not None and (request.done.cancelled() or self._function.done()):
                self._running.stop(effect, "it was cancelled", 0 if effect.policy.retry_safe else _GRACE_S)
        self._requests = [each for each in self._requests if each.effect or not each.done.done()]

    async def _start_next(self) -> bool:
        winding_down = self._leaving is not None or self._log.draining or self._function.done()
        # An effect in flight may be unable to end until its own requests have been served.
        idle = [each for each in self._requests if not each.effect and (each.nested or not winding_down)]
        try:
            return await self._starter.start(idle)
        except NoetaError:
            raise
        except Exception as reason:
            self._leaving = self._leaving or reason
            for request in idle:
                if request.nested and not request.effect and not request.done.done():
                    request.done.set_exception(reason)
            return True

    async def _wait(self) -> None:
        """Give the claim back if the framework waits only for people, or for a time that is not near."""
        log, turn, running, starter = self._log, self._turn, self._running, self._starter
        draining, ended, unasked = log.draining, self._function.done(), len(turn.unasked)
        dropped = [each for each in self._requests if each.effect and each.done.cancelled()]

        def has_news() -> bool:
            return bool(
                turn.requests
                or turn.records
                or turn.store_error
                or running.finished
                or log.has_input
                or log.draining != draining
                or len(turn.unasked) != unasked
                or (self._function.done() and not ended)
                or any(each.done.cancelled() and each not in dropped for each in self._requests)
            )

        for_person = starter.asking or starter.has_question
        if log.staged or for_person or starter.due is not None:
            await log.wait_until(has_news, _QUIET_S)
        if has_news():
            return
        until = starter.due
        if starter.suspect and not running:
            await log.wait_until(has_news, _CATCH_UP_S)
            if has_news():
                return
            message = (
                f"its replay asks for a new call to {clip(starter.suspect, 100)!r} in place of the one that "
                "has already run; bring back the code that it ran with"
            )
            raise Blocked(pb.BLOCK_CAUSE_REPLAY_ERROR, message)
        if for_person:
            step = calls.wait_for_people(self._state, starter.asking, self._run.now())
            if isinstance(step, Results):
                log.stage_results(step)
                return
            until = await self._list_requests(step, until)
        elif starter.over_budget:
            await log.commit([waiting.for_budget(starter.over_budget)], keep_claim=True)
        elif until is not None and not running and until - self._run.now() > log.hold_s:
            await log.commit([waiting.for_retry(self._state, until)])
        if log.held:
            if log.staged:
                await log.commit()
            await log.wait_until(has_news, None if until is None else until - self._run.now())

    async def _list_requests(self, step: Yield, until: float | None) -> float | None:
        """Commit what people are asked. Return when the task must next look up, if it must."""
        wait = step.event.waiting
        if wait.HasField("until") or until is not None:
            until = wait.until = min(filter(None, (wait.until, until)))
        if not self._running or step.event != self._listed:
            self._listed = step.event
            await self._log.commit([step.event], keep_claim=bool(self._running))
        return until

    def _keep_partial_reply(self) -> None:
        for request in self._requests:
            if isinstance(request.effect, FrameworkModelCall):
                self._run.partial = request.effect.live.so_far()

    def _end(self, outcome: str | Failed) -> None:
        log, state = self._log, self._state
        if isinstance(outcome, Failed):
            raise self._failure(outcome)
        self._calls.close_rest("the agent gave its answer")
        log.stage([journal.record("answered")])
        # A message that came in the meantime was sent to steer this turn, so it gets a run of its own.
        if len(state.history.conversation.messages) == self._journal.absorbed:
            answer = clip(log.scrubber.text(clean(outcome)), ITEM_BYTES // 4)
            log.stage([events.core(turn_done=pb.TurnDone(answer=answer))])

    def _failure(self, failure: Failed) -> Exception:
        text = self._log.scrubber.text(str(failure))
        if isinstance(failure.error, CannotReplay):
            return Blocked(pb.BLOCK_CAUSE_REPLAY_ERROR, self._log.scrubber.text(str(failure.error)))
        if isinstance(failure.error, MessageRejected):
            self._log.stage([journal.record("rejected")])
            return TurnFailed("framework_error", text)
        errors = {id(each) for each in causes(failure.error)}
        keys = [key for key, error in self._turn.raised.items() if id(error) in errors]
        if self._turn.is_behind and not keys:
            message = f"its replay raised before it reached the end of the log: {text}"
            return Blocked(pb.BLOCK_CAUSE_REPLAY_ERROR, message)
        safety = {key: self._calls.is_safe(self._turn.tool_names.get(key, "")) for key in keys}
        self._log.stage([journal.record("gave_up", safety)])
        if any(key.startswith(journal.MODEL) for key in keys):
            return TurnFailed("llm_error", text)
        _log.warning("%s raised in task %s", self._framework.name, self._log.task_id, exc_info=failure.error)
        return TurnFailed("framework_error", text)
