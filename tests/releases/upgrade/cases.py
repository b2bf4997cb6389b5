"""Each root task in the stored data: what it runs, what lets it go on, and how it must end."""

from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass


async def nothing(client, task_id, key):
    pass


async def say(client, task_id, key):
    await client.send(task_id, key)


async def go(client, task_id, key):
    await client.signal(task_id, "go", key)


async def raise_budget(client, task_id, key):
    await client.set_budget(task_id, tokens=100_000)


async def leave_unanswered(client, task_id, key):
    async for _ in client.watch(task_id):
        pass


async def wake_then_cancel(client, task_id, key):
    """Have the run replayed while its wait is not over. It must wait again."""
    stored = (await client.get(task_id)).last_seq
    await client.signal(task_id, "unrelated", None)
    async with aclosing(client.watch(task_id, after=stored)) as log:
        async for recorded in log:
            if recorded.event.HasField("waiting"):
                await client.cancel(task_id)
                return


@dataclass(frozen=True)
class Case:
    agent: str
    answer: str
    # Called after the upgrade. Open approvals and questions are then answered too.
    resume: Callable = nothing
    # A conversation ends its turn "waiting" for the next message.
    status: str = "done"


CASES = {
    "agent-input": Case("talker", "charged paid", say, "waiting"),
    "agent-no-input": Case("worker", "charged", say, "waiting"),
    "agent-approval": Case("payer", "charged paid"),
    "agent-approval-answered": Case("payer", "charged error"),
    "agent-question": Case("asker", "heard the answer: True"),
    "agent-foreground-child": Case("boss", "charged paid"),
    "agent-background-child": Case("hands_off", "Heard."),
    "agent-timer": Case("sleeper", "Woke."),
    "agent-budget": Case("worker", "charged", raise_budget),
    "agent-plugin-state": Case("limited", "charged paid charged error"),
    "agent-compacted": Case("long_talker", "summary: True, results: paid", say, "waiting"),
    "agent-fork-source": Case("talker", "Hello."),
    "agent-fork": Case("talker", "charged paid"),
    "agent-unsafe-tool": Case("hanger", "charged error"),
    "agent-retry-safe-tool": Case("safe_hanger", "charged ran again"),
    "agent-model-call": Case("staller", "charged"),
    "agent-model-retry": Case("retrier", "charged"),
    "agent-never-started": Case("worker", "charged"),
    "agent-cancel-posted": Case("payer", "", status="cancelled"),
    "run-no-input": Case("plain", "only", say),
    "run-never-started": Case("plain", "only"),
    "run-sleep": Case("sleeps", "woke"),
    "run-sleep-not-due": Case("sleeps_long", "", wake_then_cancel, "cancelled"),
    "run-signal": Case("listens", "run-signal", go),
    "run-signal-posted": Case("listens", "run-signal-posted"),
    "run-signal-in-time": Case("listens_long", "run-signal-in-time", go),
    "run-signal-timeout": Case("listens_briefly", "timed out"),
    "run-signals-queued": Case("queues_signals", '[1,2,3,"later"]', go),
    "run-approval": Case("asks", "True"),
    "run-approval-answered": Case("asks", "False Not today"),
    "run-approval-timeout": Case("asks_briefly", "False deadline", leave_unanswered),
    "run-wave": Case("wave", "done 1 charged, done 1 charged paid, done 1 charged paid"),
    "run-wave-concurrency": Case("narrow_wave", "done 1 charged, done 1 charged paid, done 1 charged"),
    "run-wave-retried": Case("retrying_wave", "done 2 charged paid, done 1 charged"),
    "run-wave-quorum": Case("quorum_wave", "done 1 charged, done 1 charged paid, cancelled 1"),
    "run-wave-deadline": Case("late_wave", "done 1 charged, cancelled 1"),
    "run-awaited-task": Case("awaits", "charged paid"),
    "run-awaited-task-failed": Case("passes_a_failure", "failed True", go),
    "run-nested": Case("nests", "charged paid"),
    "run-step-arguments": Case(
        "passes_arguments",
        "positional keyword defaulted spelled_out dataclass nan mixed timeout retry_safe lambda",
        go,
    ),
    "run-step-twice": Case("repeats_a_step", "[1,2,3]", go),
    "run-step-raised": Case("catches", "unknown: False, declined: True", go),
    "run-unsafe-step": Case("hangs", "unknown: True"),
    "run-retry-safe-step": Case("hangs_safely", "ran again"),
    "run-typed-input": Case("takes_an_order", "[3.0,1]", go),
    "run-now-and-random": Case("draws", "same: True, later: True", go),
    "run-edited": Case("edited", "first new kept done 1 charged moved after", go),
    "run-fork-source": Case("gets_forked", "before after", go),
    "run-fork": Case("gets_forked", "before after", go),
    "run-cancel-posted": Case("awaits", "", status="cancelled"),
    "run-cancel-posted-in-step": Case("hangs_safely", "", status="cancelled"),
}
