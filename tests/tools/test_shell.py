import asyncio
import os
import re

import pytest

from noeta_client import Client
from noeta_client.content import text_of
from noeta_client.contract.text import from_json
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.tools import Shell
from tests.support.agents import results, spoken, until
from tests.support.logs import names
from tests.support.loop_time import skip_ahead
from tests.support.shells import Trusting

pytestmark = pytest.mark.long

# Both the shell and its child hold the pipe `life`, which therefore ends only when both have died.
LINGER = "trap '' TERM; exec 9>life; sleep 300 & echo begun; echo up >&9; wait"


def agent(script):
    return Agent("a", ScriptedModel(script), plugins=[Shell(), Trusting()])


def obey(request):
    """Starts LINGER, calls a job tool when told its name, and otherwise repeats what it was told."""
    said = spoken(request.messages)
    if not request.replies:
        return call("shell", command=LINGER, background=True)
    if said[-1] in ("read_job", "stop_job"):
        return call(said[-1], job=re.search(r"job-\w+", said[2])[0])
    return said[-1]


class Life:
    def __init__(self, folder):
        self._path = folder / "life"
        os.mkfifo(self._path)

    async def begun(self):
        self._pipe = await asyncio.to_thread(self._path.open)
        assert await asyncio.to_thread(self._pipe.readline) == "up\n"

    async def ended(self):
        with self._pipe:
            assert await asyncio.to_thread(self._pipe.read) == ""


@pytest.fixture
def run(client, host):
    async def run(command, **arguments):
        await host(agent([call("shell", command=command, **arguments), "Done."]))
        task = await client.create("a", "Go")
        assert (await client.wait(task)).answer == "Done."
        [finished] = results(await client.events(task))
        return text_of(finished.result.content), finished.result.is_error, from_json(finished.meta_json)

    return run


async def test_a_command_waits_for_approval(client, host, tmp_path):
    await host(Agent("a", ScriptedModel([call("shell", command="touch ran"), "Done."]), plugins=[Shell()]))
    task = await client.create("a", "Go")
    [request] = (await client.wait(task)).pending
    assert not (tmp_path / "ran").exists()
    await client.answer(task, request.request_id, "allow")
    await client.wait(task)
    assert (tmp_path / "ran").exists()


async def test_a_command_has_no_input_and_reports_both_streams_and_its_code(run):
    text, failed, meta = await run(r"cat; echo out; printf 'err\377' >&2; exit 3")
    assert (text, failed, meta) == (
        "[The command exited with code 3.]\nout\nerr\ufffd",
        True,
        {"exit_code": 3},
    )


async def test_endless_output_is_cut_off(run):
    text, failed, _ = await run("yes")
    assert failed and text.startswith(
        "[The command was killed: its output reached the limit of 64 MiB.]\ny\n"
    )


async def test_a_command_that_cannot_start_says_why(run):
    assert (await run("echo \0"))[:2] == ("The command could not start: embedded null byte", True)


@pytest.mark.parametrize(
    ("command", "timeout", "text"),
    [
        (LINGER, 60, "[The command was killed: it timed out after 60 s.]\nbegun\n"),
        (LINGER.removesuffix("wait"), None, "begun\n"),
    ],
)
async def test_nothing_outlives_a_call(run, tmp_path, command, timeout, text):
    life = Life(tmp_path)
    running = asyncio.create_task(run(command, timeout=timeout))
    await life.begun()
    skip_ahead(timeout or 0)
    assert (await running)[0] == text
    await life.ended()


@pytest.mark.parametrize("background", [False, True])
@pytest.mark.parametrize("target", ["a", "parent"])
async def test_cancelling_a_task_or_its_parent_kills_the_group(client, host, tmp_path, target, background):
    life = Life(tmp_path)
    hold = call("shell", command="sleep 300")
    child = agent([call("shell", command=LINGER, background=background), hold])
    await host(Agent("parent", ScriptedModel([call("delegate", agent="a", task="Go")]), subagents=[child]))
    task = await client.create(target, "Go")
    await life.begun()
    await client.cancel(task)
    await life.ended()
    assert (await client.wait(task)).status == "cancelled"


async def test_a_job_keeps_the_claim_of_a_waiting_task_and_wakes_it(client, host, tmp_path):
    os.mkfifo(tmp_path / "gate")
    start = call("shell", command="cat gate; exit 4", background=True)
    await host(agent(lambda request: obey(request) if request.replies else start))
    task = await client.create("a", "Go")
    waiting = await until(client, task, "Waiting")
    await asyncio.to_thread((tmp_path / "gate").write_text, "built")
    await until(client, task, "Waiting", after=waiting.seq)
    assert "exited with code 4. It wrote 5 bytes" in (await client.wait(task)).answer
    assert names(await client.events(task)).count("shell/ended") == 1
    await client.send(task, "read_job")
    assert (await client.wait(task)).answer.endswith("exited with code 4. Bytes 0 to 5 of 5.]\nbuilt")


async def test_a_running_job_can_be_read_and_stopped(client, host, tmp_path):
    life = Life(tmp_path)
    await host(agent(obey))
    task = await client.create("a", "Go")
    await life.begun()
    await client.wait(task)
    await client.send(task, "read_job")
    assert (await client.wait(task)).answer.endswith("is running. Bytes 0 to 6 of 6.]\nbegun\n")
    await client.send(task, "stop_job")
    await life.ended()
    ended = await until(client, task, "shell/ended")
    assert "you stopped it" in ended.event.extension_recorded.plugin.data_json


# What the runner processes below host, from this file.
jobs = agent(obey)
quick = Agent(
    "quick", ScriptedModel([call("shell", command="echo hi >&2"), "Done."]), plugins=[Shell(), Trusting()]
)


@pytest.fixture
def start_runner(cluster, pytestconfig):
    cluster.store()
    return lambda: cluster.runner(__file__, env={"PYTHONPATH": str(pytestconfig.rootpath)})


async def test_a_job_dies_with_its_runner_and_the_model_is_told(cluster, start_runner):
    life, runner = Life(cluster.workspace), start_runner()
    async with Client(cluster.address, token=cluster.token) as client:
        task = await client.create("a", "Go")
        await life.begun()
        waiting = await until(client, task, "Waiting")
        runner.kill()
        await life.ended()
        start_runner()
        await until(client, task, "ModelReplied", after=waiting.seq)
        assert "was killed when its runner stopped" in (await client.wait(task)).answer
        assert names(await client.events(task)).count("shell/started") == 1


def test_commands_started_amid_rpcs_neither_hang_nor_make_noise(cluster, start_runner):
    runner, client = start_runner(), cluster.client()
    before = runner.output
    tasks = [client.create("quick", "Go") for _ in range(30)]
    for task in tasks:
        assert client.wait(task).answer == "Done."
        assert [text_of(each.result.content) for each in results(client.events(task))] == ["hi\n"]
    runner.kill()
    runner.wait()
    assert runner.output == before
