"""Starting what a framework's code has asked for, and noting what the rest of it waits for."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_server.kernel.agent import calls
from noeta_server.kernel.agent.decide import out_of_model_calls
from noeta_server.kernel.agent.state import ToolCall
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task import events
from noeta_server.programs.agent.framework.calls import Calls
from noeta_server.programs.agent.framework.effects import FrameworkModelCall, FrameworkToolRun, outage_retry
from noeta_server.programs.agent.framework.requests import ForCall, ForModel, ForOutage, Request
from noeta_server.programs.agent.framework.turn import JournaledTurn
from noeta_server.programs.agent.model.budgets import BARRED, check_budget
from noeta_server.programs.agent.run import AgentRun
from noeta_server.runner import effects, model_calls

# While other effects keep the task on its runner, it asks this often whether a limit has room.
_LIMIT_POLL_S = 0.25


class TurnFailed(Exception):
    def __init__(self, reason: str, detail: str) -> None:
        super().__init__(detail)
        self.event = events.turn_failed(reason, detail)


class Starter:
    def __init__(self, run: AgentRun, turn: JournaledTurn, judge: Calls, running: effects.Running) -> None:
        self._run, self._log, self._state = run, run.log, run.state
        self._turn, self._calls, self._running = turn, judge, running
        self.model_calls_running = 0
        # The rest say why the requests that were last looked at did not start.
        self.asking: list[tuple[ToolCall, Verdict]] = []
        self.has_question = False
        self.due: float | None = None
        # Set if a call from inside a tool met a spent budget. The tool cannot be left, so it waits.
        self.over_budget = ""
        # The name of an unsafe tool whose new call may be one that the log has under another key.
        self.suspect = ""

    async def start(self, idle: Sequence[Request]) -> bool:
        """Start the tools that can start, with one append, or else one model call. Return whether any did."""
        self.asking, self.has_question, self.due = [], False, None
        self.suspect = self.over_budget = ""
        return await self._start_tools(idle) or await self._start_model(idle)

    async def _start_tools(self, idle: Sequence[Request]) -> bool:
        log, starting = self._log, []
        for request in idle:
            if not isinstance(request, ForCall):
                continue
            if self._may_repeat(request):
                self.suspect = request.call.name
            elif (judged := self._calls.judge(request)) is None:
                request.settle()
            elif judged[0].parked:
                self.has_question = True
            elif calls.needs_person(self._state, *judged):
                self.asking.append(judged)
            else:
                starting.append((request, judged[0], FrameworkToolRun(log, request, *judged)))
        if starting and not (await effects.start(log, [effect for *_, effect in starting])).withheld:
            for request, call, effect in starting:
                if request.questions_json:
                    parked = pb.Parked(call_id=call.id, on=pb.WAIT_ON_QUESTION, keys=[call.next_request_id()])
                    parked.detail_json = request.questions_json
                    log.stage([events.core(parked=parked)])
                elif request.work is None:
                    request.settle()
                elif log.cancel_unread:
                    log.stage([events.not_started(call.id, "This call never started: it was cancelled.")])
                else:
                    request.effect = effect
                    self._running.add(effect)
        return bool(starting)

    def _may_repeat(self, request: ForCall) -> bool:
        """Changed code may ask for a recorded call under a new key. Then it never asks for the old one."""
        return request.call.name in self._turn.unasked.values() and self._calls.is_new_and_unsafe(request)

    async def _start_model(self, idle: Sequence[Request]) -> bool:
        """The task's model calls share one count of failures, so in an outage they wait together."""
        request = next((each for each in idle if isinstance(each, ForModel | ForOutage)), None)
        if request is None:
            return False
        if isinstance(request, ForOutage) and not request.recorded:
            if (retry := outage_retry(self._run, request.cause)) is None:
                raise TurnFailed("llm_error", str(request.cause))
            self._log.stage([events.core(retry=retry)])
            request.recorded = True
            return True
        if (retry_at := self._state.turn.model_call.retry_at) is not None and retry_at > self._run.now():
            self.due = retry_at
            return False
        if isinstance(request, ForModel):
            return await self._call_model(request)
        request.settle()
        return True

    async def _call_model(self, request: ForModel) -> bool:
        if why := out_of_model_calls(self._state):
            raise TurnFailed("max_turns", why)
        if not self._run.agent.may_call_providers and request.model.is_remote:
            detail = (
                f"a test calls no provider; replace {request.model.name} with a test model of its framework"
            )
            raise TurnFailed("llm_error", detail)
        self._calls.close_handled(request.handled)
        call = FrameworkModelCall(self._run, request, self.model_calls_running)
        try:
            result = await model_calls.start(call, may_leave=True)
        except model_calls.LimitReached:
            if not self._running:
                raise
            self.due = self._run.now() + _LIMIT_POLL_S
            return False
        if result.withheld == pb.WITHHELD_BUDGET and request.nested:
            self.over_budget = result.detail
            return False
        if result.withheld:
            check_budget(result)
            if reason := BARRED.get(result.withheld):
                raise TurnFailed(reason, result.detail)
            return True
        call.live.seq, request.effect = self._log.committed, call
        self.model_calls_running += 1
        self._running.add(call)
        return True
