"""One run of a remote agent, as a workflow: send once, follow the task, and pass on its questions."""

import asyncio
from dataclasses import replace
from itertools import count

from noeta_client.contract.keys import derive
from noeta_client.contract.text import clip
from noeta_server.kernel.task.effects import Retry, unknown_text
from noeta_server.plugins.remote_agents import follow_ups
from noeta_server.plugins.remote_agents.failures import Broken, RemoteError, Unavailable
from noeta_server.plugins.remote_agents.questions import ask_a_person
from noeta_server.plugins.remote_agents.reports import Report
from noeta_server.plugins.remote_agents.steps import Letter, Steps
from noeta_server.sdk.workflow import NeedsHuman, StepFailed, TaskFailed, WorkflowContext
from noeta_server.sdk.workflow.results import TaskResult

_FOR_EVER_S = 1e9
_OUTAGE = Retry(within=_FOR_EVER_S, on=(Unavailable, Broken))
# Once a task has started, even a refused token is waited out, since a deploy can mend it.
_ANY_TROUBLE = Retry(within=_FOR_EVER_S, on=RemoteError)
# A cancelled run must end, even if the remote agent stays down.
_BRIEFLY = Retry(within=60, on=RemoteError)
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
_ANSWER_REFUSED = "answer-refused"
_STILL_OPEN = ("auth-required", "unreadable")


class Exchange:
    def __init__(self, ctx: WorkflowContext, name: str, steps: Steps) -> None:
        self._ctx, self._name, self._steps = ctx, name, steps
        self._task_id = ""
        # The message that the remote agent may have taken, and whether its context holds nothing else.
        self._unsettled: tuple[Letter, bool] | None = None

    async def run(self, text: str, context_id: str) -> str:
        try:
            return await self._converse(text, context_id)
        except (asyncio.CancelledError, NeedsHuman):
            await self._cancel()
            raise

    async def _converse(self, text: str, context_id: str) -> str:
        ctx = self._ctx
        key = await ctx.step("name", self._steps.name_run, read_only=True)
        first = Letter(derive(key, "message"), text, context_id or derive(key, "context"))
        report = await self._deliver(first, new_context=not context_id)
        self._task_id, answered = report.task_id, ""
        follow_ups.announce(ctx, report.task_id, report.context_id)
        for number in count(1):
            if report.state != "completed" and report.mark in ("", answered):
                report = await self._follow(answered)
            if report.state != "input-required":
                break
            asking, report = report, await self._answer(report, derive(key, "answer", str(number)))
            # A task may show a question for a while after taking its answer. If it refused, it is asked anew.
            answered = "" if report.state == _ANSWER_REFUSED else asking.mark
        return await self._conclude(report)

    async def _deliver(self, letter: Letter, *, new_context: bool = False) -> Report:
        ctx, steps, waited, doubt = self._ctx, self._steps, 0.0, ""
        while True:
            may_resend = await ctx.step(
                "reach",
                steps.reach,
                read_only=True,
                retry=_ANY_TROUBLE if letter.task_id or doubt else _OUTAGE,
            )
            # A proxy may answer 503 after it has passed the message on.
            if waited and not may_resend and (found := await self._find(letter, new_context)):
                return found
            self._unsettled = letter, new_context
            try:
                # It is retry_safe because a second start sends nothing, and only reports the doubt.
                delivery = await ctx.step("send", steps.send, letter, new_context, retry_safe=True)
            except StepFailed:
                # That a resend was refused says nothing of the send before it.
                if doubt:
                    return await self._search(letter, new_context, doubt)
                raise
            if delivery.outcome == "in_doubt":
                doubt = delivery.cause
            if delivery.report is not None:
                return delivery.report
            if delivery.outcome == "answer_refused":
                ctx.notify(f"The remote agent did not take the answer: {delivery.cause}")
                return Report(_ANSWER_REFUSED)
            if delivery.outcome == "context_refused":
                letter, new_context = replace(letter, context_id=""), False
            elif doubt and not may_resend:
                return await self._search(letter, new_context, doubt)
            else:
                waited += await self._pause(waited)

    async def _search(self, letter: Letter, new_context: bool, cause: str) -> Report:
        for seconds in _SEARCH_PAUSES_S:
            if seconds:
                await self._ctx.sleep(seconds)
            if found := await self._find(letter, new_context):
                return found
        cause = f"{cause}, and the remote agent {self._name} shows no task that took the message"
        await self._ctx.step("deliver", self._steps.give_up, cause, retry_safe=True)
        # A person has said that it happened, but that does not tell which task to follow.
        raise self._failure("took the message, but its task cannot be found")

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
        """It is a tenth of the wait so far, so that a task of days adds little to the log."""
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
        report, waited = asking, 10.0 * _HOLD_S
        while report.mark == asking.mark:
            waited += await self._pause(waited)
            report = await self._look(asking.mark, 0)
        return report

    async def _conclude(self, report: Report) -> str:
        if report.state == "completed":
            return report.text or "The remote agent finished, and gave no answer."
        if report.state == "forgotten":
            cause = f"the remote agent {self._name} no longer knows its task {self._task_id}"
            raise StepFailed(unknown_text("the task's", cause), unknown=True)
        if report.state in _STILL_OPEN:
            await self._cancel()
        raise self._failure(_ENDINGS[report.state], report.text)

    def _failure(self, what: str, reason: str = "") -> TaskFailed:
        text = f"the remote agent {self._name} {what}" + (
            f": {clip(reason, _REASON_CHARS)}" if reason else ""
        )
        return TaskFailed(text, TaskResult(self._task_id, "failed", error=reason))

    async def _cancel(self) -> None:
        try:
            task_id = self._task_id
            if not task_id and self._unsettled and (found := await self._find(*self._unsettled, _BRIEFLY)):
                task_id = found.task_id
            if task_id:
                await self._ctx.step("cancel", self._steps.cancel, task_id, retry_safe=True, retry=_BRIEFLY)
        except StepFailed as error:
            self._ctx.notify(f"The remote task could not be cancelled, and may still be running: {error}")
