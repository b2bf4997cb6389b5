"""One run of a remote agent, as a workflow: send once, follow the task, and pass on its questions."""

import asyncio
from dataclasses import replace
from itertools import count

from noeta_client.contract.keys import derive
from noeta_client.contract.text import clip
from noeta_server.kernel.task.effects import Retry
from noeta_server.plugins.remote_agents import follow_ups
from noeta_server.plugins.remote_agents.failures import Broken, RemoteError, Unavailable
from noeta_server.plugins.remote_agents.questions import ask_a_person
from noeta_server.plugins.remote_agents.reports import WORKING, Report
from noeta_server.plugins.remote_agents.steps import Delivery, Letter, Steps
from noeta_server.sdk import values
from noeta_server.sdk.workflow import NeedsHuman, StepFailed, TaskFailed, WorkflowContext
from noeta_server.sdk.workflow.results import TaskResult

_FOR_EVER_S = 1e9
_OUTAGE = Retry(within=_FOR_EVER_S, on=(Unavailable, Broken))
# Once a task has started, even a refused token is waited out, since a deploy can mend it.
_ANY_TROUBLE = Retry(within=_FOR_EVER_S, on=RemoteError)
# A cancelled run must end, even if the remote agent stays down.
_BRIEFLY = Retry(within=60, on=(Unavailable, Broken))
# A drain waits for a running step, so the claim is kept only this long.
_HOLD_S = 10
_LONGEST_PAUSE_S = 300
# A message that was on its way when its sender died may show only a little later.
_SEARCH_PAUSES_S = (0, 1, 4)
_REASON_CHARS = 2_000
_ENDINGS = {
    "failed": "failed",
    "rejected": "rejected the task",
    "canceled": "cancelled the task",
    "auth-required": "needs credentials that it was not given",
    "unreadable": "gave a result that cannot be read",
}
_STILL_OPEN = ("auth-required", "unreadable")
# States of a Report that do not come from the remote agent.
_NEVER_RAN = "never-ran"
_ANSWER_REFUSED = "answer-refused"


class Exchange:
    def __init__(self, ctx: WorkflowContext, name: str, steps: Steps) -> None:
        self._ctx, self._name, self._steps = ctx, name, steps
        self._task_id = ""
        # The message that the remote agent may have taken, and whether its context holds nothing else.
        self._unsettled: tuple[Letter, bool] | None = None

    async def run(self, text: str, context_id: str) -> str:
        try:
            while (report := await self._converse(text, context_id)).state == _NEVER_RAN:
                self._task_id, self._unsettled = "", None
            return await self._conclude(report)
        except (asyncio.CancelledError, NeedsHuman):
            await self._cancel()
            raise

    async def _converse(self, text: str, context_id: str) -> Report:
        """Start a remote task, and take it as far as it goes."""
        ctx = self._ctx
        key = await ctx.step("name", self._steps.name_run, read_only=True)
        first = Letter(derive(key, "message"), text, context_id or derive(key, "context"))
        report = await self._deliver(first, new_context=not context_id)
        # The mark of the question that was answered last, which a task may still show for a while.
        self._task_id, answered, answers = report.task_id, "", count(1)
        follow_ups.announce(ctx, report.task_id, report.context_id)
        while True:
            if report.state == "forgotten":
                cause = f"the remote agent {self._name} no longer knows its task {self._task_id}"
                report = await self._leave_unknown("result", cause, key)
            elif report.state == "input-required" and report.mark != answered:
                asking, report = report, await self._answer(report, derive(key, "answer", str(next(answers))))
                answered = "" if report.state == _ANSWER_REFUSED else asking.mark
            elif report.state in (WORKING, "input-required", _ANSWER_REFUSED):
                report = await self._follow(answered)
            else:
                return report

    async def _deliver(self, letter: Letter, *, new_context: bool = False) -> Report:
        """Send it until it is taken. A send that is in doubt is looked for, and else left to a person."""
        while True:
            delivery = await self._send(letter, new_context)
            if delivery.report is not None:
                return delivery.report
            if delivery.outcome == "answer_refused":
                self._ctx.notify(f"The remote agent did not take the answer: {delivery.cause}")
                return Report(_ANSWER_REFUSED)
            if delivery.outcome == "context_refused":
                letter, new_context = replace(letter, context_id=""), False
            elif report := await self._settle(letter, new_context, delivery.cause):
                return report

    async def _send(self, letter: Letter, new_context: bool) -> Delivery:
        """Send it again while it has surely not been taken, or while a resend is safe."""
        ctx, steps, waited = self._ctx, self._steps, 0.0
        doubt, doubt_url = None, ""
        while True:
            retry = _ANY_TROUBLE if letter.task_id or doubt else _OUTAGE
            safe_url = await ctx.step("reach", steps.reach, letter, read_only=True, retry=retry)
            # After a deploy the URL may name another server, to which a resend would be a new message.
            if doubt and safe_url != doubt_url:
                return doubt
            self._unsettled = letter, new_context
            try:
                delivery = await ctx.step("send", steps.send, letter, new_context, retry_safe=True)
            except StepFailed:
                # That a resend was refused says nothing of the send before it.
                if doubt:
                    return doubt
                raise
            if delivery.outcome == "in_doubt" and safe_url:
                doubt, doubt_url = delivery, safe_url
            elif delivery.outcome == "busy":
                self._unsettled = self._unsettled if doubt else None
            else:
                return doubt if doubt and delivery.outcome == "context_refused" else delivery
            if not waited:
                ctx.notify(f"The message will be sent again: {delivery.cause}")
            waited += await self._pause(waited)

    async def _settle(self, letter: Letter, new_context: bool, cause: str) -> Report | None:
        """What came of a send that is in doubt, or None if a person has said that nothing did."""
        cause = f"{cause}, and the remote agent {self._name} shows no task that took the message"
        found = await self._search(letter, new_context)
        while found is None:
            said = await self._leave_unknown("deliver", cause, letter.id)
            if said.state == "completed":
                return said
            # The task may have shown up while the person checked.
            found = await self._find(letter, new_context)
            if said.state == _NEVER_RAN:
                return found
        return found

    async def _leave_unknown(self, step: str, cause: str, key: str) -> Report:
        """Fail with an unknown outcome. In a retry of the run, give what a person has since found."""
        # A person can give any JSON as the step's result, so the sign for "did not happen" has a key in it.
        not_happened = derive(key, "not happened")
        result = await self._ctx.step(step, self._steps.leave_unknown, cause, not_happened)
        if result == not_happened:
            return Report(_NEVER_RAN)
        if result is None:
            return Report(WORKING, self._task_id)
        return Report("completed", self._task_id, text=values.as_text(result))

    async def _search(self, letter: Letter, new_context: bool, retry: Retry = _ANY_TROUBLE) -> Report | None:
        for seconds in _SEARCH_PAUSES_S:
            if seconds:
                await self._ctx.sleep(seconds)
            if found := await self._find(letter, new_context, retry):
                return found
        return None

    async def _find(self, letter: Letter, new_context: bool, retry: Retry = _ANY_TROUBLE) -> Report | None:
        return await self._ctx.step(
            "find", self._steps.find, letter, new_context, read_only=True, retry=retry
        )

    async def _follow(self, known_mark: str) -> Report:
        """Wait for a new status that needs something done. After the first look, this holds no runner."""
        report, waited = await self._look(known_mark, _HOLD_S), float(_HOLD_S)
        while report.mark in ("", known_mark):
            waited += await self._pause(waited)
            report = await self._look(known_mark, 0)
        return report

    async def _look(self, known_mark: str, seconds: float) -> Report:
        return await self._ctx.step(
            "look", self._steps.look, self._task_id, known_mark, seconds, read_only=True, retry=_ANY_TROUBLE
        )

    async def _pause(self, waited: float) -> float:
        """Sleep for a tenth of the wait so far, so that a task of days adds little to the log."""
        seconds = min(max(waited / 10, 1), _LONGEST_PAUSE_S)
        await self._ctx.sleep(seconds)
        return seconds

    async def _answer(self, asking: Report, message_id: str) -> Report:
        """The question is withdrawn if someone at the other end deals with it first."""
        person = asyncio.ensure_future(ask_a_person(self._ctx, self._name, asking))
        elsewhere = asyncio.ensure_future(self._until_withdrawn(asking))
        try:
            await asyncio.wait([person, elsewhere], return_when=asyncio.FIRST_COMPLETED)
        finally:
            person.cancel()
            elsewhere.cancel()
        if not person.done():
            return elsewhere.result()
        if (content := person.result()) is None:
            await self._cancel()
            raise self._failure("asked a question that the user declined to answer", asking.text)
        return await self._deliver(Letter(message_id, content, asking.context_id, self._task_id, asking.mark))

    async def _until_withdrawn(self, asking: Report) -> Report:
        # A person is slow, so the pauses start as long as if the task had already waited a while.
        report, waited = asking, 10.0 * _HOLD_S
        while report.mark == asking.mark:
            waited += await self._pause(waited)
            report = await self._look(asking.mark, 0)
        return report

    async def _conclude(self, report: Report) -> str:
        if report.state == "completed":
            return report.text or "The remote agent finished, and gave no answer."
        if report.state in _STILL_OPEN:
            await self._cancel()
        raise self._failure(_ENDINGS[report.state], report.text)

    def _failure(self, what: str, reason: str = "") -> TaskFailed:
        why = f": {clip(reason, _REASON_CHARS)}" if reason else ""
        text = f"the remote agent {self._name} {what}{why}"
        return TaskFailed(text, TaskResult(self._task_id, "failed", error=reason))

    async def _cancel(self) -> None:
        try:
            task_id = self._task_id
            if not task_id and self._unsettled:
                if (found := await self._search(*self._unsettled, _BRIEFLY)) is None:
                    raise StepFailed(
                        "a message was on its way, and no task shows that it took it", unknown=True
                    )
                task_id = found.task_id
            if task_id:
                await self._ctx.step("cancel", self._steps.cancel, task_id, retry_safe=True, retry=_BRIEFLY)
        except StepFailed as error:
            self._ctx.notify(f"The remote task could not be cancelled, and may still be running: {error}")
