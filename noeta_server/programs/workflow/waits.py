"""The calls that record a value or wait: now, random, sleep, signal and approval."""

import random
from dataclasses import dataclass

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json
from noeta_server.kernel.agent.state import Approval as Request
from noeta_server.kernel.agent.waiting import expiry
from noeta_server.kernel.task.waits import added_words, approval_detail
from noeta_server.kernel.workflow.state import key_of
from noeta_server.programs.workflow.run import Reply, Run, deadline_of, waiting
from noeta_server.sdk.workflow.results import Approval, NeedsHuman


@dataclass
class SideEffect:
    name: str

    async def advance(self, run: Run) -> Reply:
        opening = pb.SideEffectRecorded(name=self.name)
        if (entry := run.entry(key := key_of(opening))) is None:
            spare = run.spare(key)
            opening.value = (
                spare.opened.value if spare else run.now() if self.name == "now" else random.random()
            )
            entry = run.open(side_effect_recorded=opening)
        return Reply(entry.opened.value)


@dataclass
class Sleep:
    seconds: float

    async def advance(self, run: Run) -> Reply | pb.Waiting:
        opening = pb.SleepStarted(seconds=self.seconds, until=run.now() + self.seconds)
        if (entry := run.entry(key := key_of(opening))) is None:
            entry = run.open(sleep_started=spare.opened if (spare := run.spare(key)) else opening)
        if entry.result is None:
            if not run.is_past(entry.opened.until):
                return waiting(pb.WAIT_ON_TIMER, entry.opened.until, {"sleep": self.seconds})
            run.stage(sleep_ended=pb.SleepEnded())
        return Reply()


@dataclass
class Signal:
    name: str
    timeout: float | None

    async def advance(self, run: Run) -> Reply | pb.Waiting:
        opening = pb.SignalAwaited(name=self.name, deadline=run.after(self.timeout))
        entry = run.entry(key_of(opening)) or run.open(signal_awaited=opening)
        if entry.result is None:
            arrived, deadline = run.journal.signals.get(self.name), deadline_of(entry.opened)
            if not arrived and not run.is_past(deadline):
                return waiting(pb.WAIT_ON_EXTERNAL, deadline, {"signal": self.name})
            run.stage(signal_taken=pb.SignalTaken(timed_out=not arrived))
        if isinstance(entry.result, str):
            return Reply(from_json(entry.result))
        return Reply(error=TimeoutError(f"the signal {self.name!r} did not come in time"))


@dataclass
class Approve:
    prompt: str
    input_json: str
    timeout: float | None

    async def advance(self, run: Run) -> Reply | pb.Waiting | None:
        state = run.log.state
        timeout = (state.config.approval_timeout or None) if self.timeout is None else self.timeout
        opening = pb.ApprovalAsked(
            # With the task's id, since a fork inherits answers to its source's requests.
            request_id=f"approval_{state.task_id[:6]}_{state.seq + 1}",
            prompt=self.prompt,
            input_json=self.input_json,
            deadline=run.after(timeout),
        )
        if (entry := run.entry(key := key_of(opening))) is None:
            entry = run.open(approval_asked=spare.opened if (spare := run.spare(key)) else opening)
        id, deadline = entry.opened.request_id, deadline_of(entry.opened)
        if id in run.journal.answers:
            answer, by = run.journal.answers[id]
            return Reply(Approval(answer.decision == pb.DECISION_ALLOW, by, added_words(answer)))
        if state.config.unattended:
            return Reply(error=NeedsHuman(f"the run is unattended, and nobody can answer {self.prompt!r}"))
        if run.is_past(deadline):
            run.log.posts.append(expiry(state.task_id, id))
            return None
        detail = approval_detail(state.created.agent, Request(id, self.prompt, self.input_json, deadline), {})
        return waiting(pb.WAIT_ON_APPROVAL, deadline, {id: detail}, [id])
