"""examples/nightly_audit, against a bad gateway and a child that never stops delegating."""

import json
import threading
from collections import Counter

import pytest

from noeta_client import v1 as pb
from noeta_server.testing.clock import Clock
from tests.support.providers import Call, Reply, Status

# What the mock reports for every reply.
CALL_TOKENS = 42
RUNNER_SLOTS = 32
RUNAWAY, WRONG = "000.txt", "001.txt"


class Gateway:
    """Gives every call the same id, and fails some first tries. RUNAWAY's checker delegates for ever."""

    def __init__(self, invoices, fan_out):
        self.seen, self._tried, self._lock = Counter(), set(), threading.Lock()
        self._fan_out, self._held_from = fan_out, f"{invoices * 8 // 10:03}.txt"
        self.runaway_spent = threading.Event()

    def __call__(self, received):
        reply = self._reply([each for each in received.body["messages"] if each["role"] != "system"])
        with self._lock:
            self.seen["requests"] += 1
            first, number = received.text not in self._tried, self.seen["requests"]
            self._tried.add(received.text)
            fault = {0: "limited", 3: "cut"}.get(number % 7, "served") if first else "served"
            self.seen[fault] += 1
        if fault == "limited":
            return Status(429, "Slow down.", "rate_limit_exceeded", {"retry-after": "0"})
        return Reply(reply, end="cut" if fault == "cut" else None)

    def _reply(self, messages):
        task, replies = messages[0]["content"], sum(each["role"] == "assistant" for each in messages)
        if task == RUNAWAY and replies == 5:
            self.runaway_spent.set()
        if task == RUNAWAY or (task == "Help" and not replies):
            return [Call("delegate", '{"agent":"checker","task":"Help"}', "call_0")] * self._fan_out
        if task == "Help":
            return ["No luck."]
        if not replies:
            return [Call("read_invoice", json.dumps({"name": task}), "call_0")]
        if task >= self._held_from:
            # Or the quorum could cancel the runaway before it has met a cap.
            self.runaway_spent.wait()
        return ["OK" if messages[-1]["content"] == "2 + 2 = 4" else "Wrong sum"]


@pytest.fixture
def clock():
    """It must run, or the pause after a 429 would never end."""
    return Clock()


@pytest.fixture
def store_settings(clock):
    return {"clock": clock}


async def fired(client, clock):
    [schedule] = await client.schedules()
    clock.jump_to(schedule.next_at)
    while not schedule.last_task_id:
        [schedule] = await client.schedules()
    return schedule.last_task_id


async def at_rest(client, root):
    """The tree's tasks, once none is running or about to."""
    before = None
    while True:
        tasks = await client.tasks(root_id=root, limit=None)
        busy = [each for each in tasks if each.status in (pb.TASK_STATUS_READY, pb.TASK_STATUS_RUNNING)]
        if not busy and tasks == before:
            return tasks
        before = tasks
        for task in busy:
            await client.wait(task.id)


def depth(task_id, parents):
    return 1 + depth(parents[task_id], parents) if parents[task_id] else 0


@pytest.mark.parametrize(
    ("invoices", "fan_out", "helpers"),
    [(40, 1, 24), pytest.param(200, 3, 200, marks=[pytest.mark.long, pytest.mark.timeout(600)])],
)
async def test_the_audit_stops_at_its_budget_and_resumes_to_its_quorum(
    client, host, clock, load, provide, tmp_path, monkeypatch, request, invoices, fan_out, helpers
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "invoices").mkdir()
    for name in (f"{number:03}.txt" for number in range(invoices)):
        (tmp_path / "invoices" / name).write_text(f"2 + 2 = {5 if name == WRONG else 4}")
    gateway = Gateway(invoices, fan_out)
    request.addfinalizer(gateway.runaway_spent.set)
    provider, app, cap = provide(gateway), load("nightly_audit/app.py"), invoices * CALL_TOKENS // 2
    await host(app.audit, app.checker, concurrency=RUNNER_SLOTS, retry_delay_s=0.001)
    await load("nightly_audit/schedule.py").schedule(client, cap)

    root = await fired(client, clock)
    assert "is spent" in (await client.wait(root)).over_budget
    waiting = [each for each in await at_rest(client, root) if each.status == pb.TASK_STATUS_WAITING]
    assert sum(each.parent_id == root for each in waiting) == 20
    spent = (await client.usage(root)).tokens
    assert spent == gateway.seen["served"] * CALL_TOKENS
    assert cap <= spent < cap + RUNNER_SLOTS * CALL_TOKENS

    await client.set_budget(root, tokens=100 * cap)
    outcome = await client.wait(root)
    assert outcome.status == "done", outcome
    report = json.loads(outcome.answer)
    assert report["checked"] >= 0.9 * invoices
    assert report["checked"] + len(report["unchecked"]) == invoices
    assert report["findings"] == {WRONG: "Wrong sum"} and RUNAWAY in report["unchecked"]

    tasks = await at_rest(client, root)
    assert all(each.status != pb.TASK_STATUS_WAITING for each in tasks)
    parents = {each.id: each.parent_id for each in tasks}
    depths = [depth(task_id, parents) for task_id in parents]
    assert max(depths) == 5
    # The quorum may cancel the runaway during its last round.
    assert helpers - 4 <= sum(each > 1 for each in depths) <= helpers
    assert gateway.seen["limited"] and gateway.seen["cut"] and not provider.refusals
    assert not [problem async for progress in client.verify() for problem in progress.problems]
