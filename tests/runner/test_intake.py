"""How many tasks a runner takes on by default."""

import asyncio
import resource
import threading
import time

import pytest

from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.threads import in_thread


class Crowd:
    """Callers of `join` wait until it opens."""

    def __init__(self):
        self.size, self.open, self._grown = 0, asyncio.Event(), asyncio.Event()

    async def join(self) -> str:
        self.size += 1
        self._grown.set()
        await self.open.wait()
        return "through"

    async def reaches(self, size):
        while self.size < size:
            self._grown.clear()
            await self._grown.wait()


class Slow(ScriptedModel):
    def __init__(self, crowd):
        super().__init__(["Done."])
        self._crowd = crowd

    async def complete(self, request, stream):
        await self._crowd.join()
        return await super().complete(request, stream)


@pytest.fixture
def file_limit():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    yield lambda files: resource.setrlimit(resource.RLIMIT_NOFILE, (files, before[1]))
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


def create(client, count):
    return asyncio.gather(*(client.create("a", "Go") for _ in range(count)))


async def test_tasks_that_wait_for_a_model_are_held_as_far_as_open_files_allow(client, host, file_limit):
    file_limit(2048)
    runner = await host(Agent("a", Slow(crowd := Crowd())))
    assert runner.describe().concurrency == 448
    await create(client, 460)
    await crowd.reaches(448)
    assert len(await client.tasks(statuses=["ready"])) == 12


async def test_tasks_that_run_tools_are_left_for_another_runner(client, host, file_limit):
    file_limit(2048)
    crowd = Crowd()
    agent = Agent("a", ScriptedModel([call("join"), "Done."]), tools=[tool(crowd.join)])
    first = await host(agent)
    await create(client, 300)
    await crowd.reaches(256)
    second = await host(agent)
    await crowd.reaches(300)
    assert (first.describe().claims, second.describe().claims) == (256, 44)


@pytest.mark.long
async def test_a_runner_whose_loop_lags_takes_one_task_for_two_that_leave(client, host, file_limit):
    file_limit(2048)
    await host(Agent("a", Slow(crowd := Crowd())))
    held = await create(client, 280)
    await crowd.reaches(280)
    loop = asyncio.get_running_loop()

    def compute():
        nonlocal computing
        time.sleep(0.035)
        computing = loop.call_soon(compute)

    computing = loop.call_soon(compute)
    try:
        await create(client, 40)
        await asyncio.gather(*map(client.cancel, held[:20]))
        await crowd.reaches(285)
        # Ten for the twenty that left, and perhaps two for a request that was already waiting at the store.
        assert len(await client.tasks(statuses=["ready"])) >= 28
    finally:
        computing.cancel()
    await crowd.reaches(320)


async def test_idle_runners_share_a_burst(client, host):
    agent = Agent("a", Slow(crowd := Crowd()))
    runners = [await host(agent) for _ in range(3)]
    await create(client, 60)
    await crowd.reaches(60)
    assert all(runner.describe().claims for runner in runners)


async def test_blocking_work_waits_while_the_system_refuses_a_thread(monkeypatch):
    refusals, start = [], threading.Thread.start

    def refuse_once(thread):
        if thread.name == "noeta-tool" and not refusals:
            refusals.append(thread)
            raise RuntimeError("can't start new thread")
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", refuse_once)
    # More jobs than there can be idle threads.
    together = threading.Barrier(threading.active_count() + 1, timeout=30)
    await asyncio.gather(*(in_thread(together.wait) for _ in range(together.parties)))
    assert refusals
