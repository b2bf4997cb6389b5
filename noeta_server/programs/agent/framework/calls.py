"""Deciding about a framework's tool calls, by the rules that Noeta's own calls follow."""

from collections.abc import Mapping

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, clip, from_json, to_json
from noeta_server.kernel.agent import calls, journal
from noeta_server.kernel.agent.endings import close_call
from noeta_server.kernel.agent.journal import Entry, Journal, Opened
from noeta_server.kernel.agent.replies import repair_calls
from noeta_server.kernel.agent.state import AgentState, ToolCall
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task import events
from noeta_server.kernel.task.waits import added_words
from noeta_server.programs.agent.calls.edited_arguments import merged, misfit, refuse_edit
from noeta_server.programs.agent.framework.effects import finished_event
from noeta_server.programs.agent.framework.requests import ForCall
from noeta_server.runner.log import ClaimedLog
from noeta_server.runner.stops import Blocked
from noeta_server.sdk.framework import CallResult, Decision, Framework

_PROMPT_CHARS = 2_000


class Calls:
    def __init__(self, log: ClaimedLog[AgentState], recorded: Journal, framework: Framework) -> None:
        self._log, self._state, self._journal, self._framework = log, log.state, recorded, framework

    def judge(self, asked: ForCall) -> tuple[ToolCall, Verdict] | None:
        """Stage whatever needs no person and no effect. Return None if that has settled the request."""
        state, log = self._state, self._log
        if asked.key not in self._journal.call_ids:
            log.stage([journal.record("opened", self._opened(asked))])
        if (call := state.history.calls.get(self._journal.call_ids[asked.key])) is None:
            return None
        verdict = self._verdict(asked, call)
        if call.parked is not None:
            if call.answer is not None:
                log.stage(self._answered(asked, call, call.answer))
            return None if call.answer is not None else (call, verdict)
        is_approval = asked.key.startswith(journal.APPROVAL)
        if call.starts and asked.work is None and not asked.questions_json:
            return None
        if refusal := calls.refusal_of(state, call, verdict):
            text = refusal.tool_finished.result.content[0]
            text.text = f"{text.text} {call.approval_note()}".strip()
            log.stage([refusal])
            return None
        if is_approval and not calls.needs_person(state, call, verdict):
            decision = Decision(True, verdict.use.input_json if call.edit else "")
            log.stage([journal.record("result", Entry(asked.key, to_json(decision)))])
            return None
        return call, verdict

    def is_new_and_unsafe(self, asked: ForCall) -> bool:
        """Whether it would start an unsafe call that no recorded reply is still waiting for."""
        if asked.work is None or asked.key in self._journal.call_ids or self.is_safe(asked.call.name):
            return False
        return bool(self._opened(asked).name)

    def is_safe(self, name: str) -> bool:
        return name in self._framework.read_only or name in self._framework.retry_safe

    def _opened(self, asked: ForCall) -> Opened:
        """The call that a reply asked for, if it is still to be run, and otherwise a new one."""
        theirs, open_calls = asked.call, self._state.history.calls
        free = [
            each for each in self._journal.announced.get(theirs.id, ()) if each not in self._journal.claimed
        ]
        for call_id in free:
            if (call := open_calls.get(call_id)) and call.use.name == theirs.name:
                return Opened(asked.key, call_id)
        # The source of a fork may have gone on to make the call, so the fork is given its refusal.
        if inherited := next((each for each in free if each in self._journal.inherited), None):
            return Opened(asked.key, inherited)
        use = self._use(asked)
        return Opened(asked.key, use.id, theirs.id, use.name, use.input_json)

    def _use(self, asked: ForCall) -> pb.ToolUse:
        message = pb.Message()
        use, theirs = message.content.add().tool_use, asked.call
        use.id, use.name = clean(theirs.id), clean(theirs.name) or "unnamed"
        use.input_json = self._log.scrubber.json(clean(theirs.input_json))
        repair_calls(self._state, message, cut=False)
        return use

    def _verdict(self, asked: ForCall, call: ToolCall) -> Verdict:
        name, framework, use = call.use.name, self._framework, call.use
        edit = None if call.starts else call.edit
        problem = misfit(edit.input_json, edit.changes_json) if edit else ""
        if edit:
            edited = edit.input_json if problem else merged(edit.input_json, edit.changes_json)
            use = pb.ToolUse(id=call.id, name=name, input_json=edited)
        elif not call.starts and asked.call.input_json != use.input_json:
            # The framework's own hooks may have changed the arguments.
            given = self._use(asked).input_json
            if from_json(given) != from_json(use.input_json):
                use = pb.ToolUse(id=call.id, name=name, input_json=given)
        verdict = Verdict(use, name in framework.read_only, self.is_safe(name) or asked.work is None)
        verdict.ask = clip(clean(asked.prompt), _PROMPT_CHARS)
        if not verdict.ask and name in framework.approval:
            verdict.ask = f"Allow {name}?"
        if edit and problem:
            refuse_edit(verdict, edit, problem)
        return verdict

    def _answered(self, asked: ForCall, call: ToolCall, answer: pb.Answer) -> list[pb.Event]:
        if answer.decision == pb.DECISION_DENY:
            return [
                events.tool_failed(call.id, f"The user declined to answer. {added_words(answer)}".strip())
            ]
        result = finished_event(self._log, call.id, CallResult(answer.data_json))
        return [result, journal.record("result", Entry(asked.key, answer.data_json))]

    def close_handled(self, handled: Mapping[str, CallResult]) -> None:
        """Give a result to each call that the framework has answered without running a tool."""
        for theirs, result in handled.items():
            for call_id in self._journal.announced.get(theirs, ()):
                if (call := self._state.history.calls.get(call_id)) and call_id not in self._journal.claimed:
                    self._check_still_known(call, result)
                    self._log.stage([finished_event(self._log, call_id, result)])
                elif call and call.starts == 0:
                    self._check_still_known(call, result)

    def _check_still_known(self, call: ToolCall, result: CallResult) -> None:
        """After a deploy, the model would take "no such tool" for the result of a call that was approved."""
        if result.is_error and call.approvals and not call.edit and not call.approvals[-1].declined:
            message = (
                f"it has an open call to the tool {clip(call.use.name, 100)!r}, which the agent can no "
                f"longer make: {result.text}"
            )
            raise Blocked(pb.BLOCK_CAUSE_TOOL_MISSING, message)

    def close_rest(self, cause: str) -> None:
        """When a run ends, a call that gave its answer, such as `final_result`, is still open."""
        for call in list(self._state.history.calls.values()):
            if call.starts or call.approvals:
                self._log.stage([close_call(call, cause)])
            else:
                self._log.stage([finished_event(self._log, call.id, CallResult("The run ended here."))])
