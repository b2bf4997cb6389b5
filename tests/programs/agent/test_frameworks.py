"""The rules of a framework's replay, shown with frameworks that are single functions."""

import asyncio
import subprocess
import sys

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.frameworks import durable
from noeta_server.frameworks.models import AdaptedModel
from noeta_server.models import ModelError, ScriptedModel
from noeta_server.sdk.framework import Call, CallResult, Framework
from noeta_server.startup import StartupError
from noeta_server.testing import stack
from tests.support.agents import reply, until


def agent_of(function, version="1", safe=()):
    class Tiny(Framework):
        name, code, run = "tiny", [version], staticmethod(function)
        retry_safe = safe

    return Agent("desk", ScriptedModel([]), plugins=[Tiny()])


class Till:
    def __init__(self, *errors):
        self.starts, self._errors = 0, list(errors)

    async def pay(self, turn, lane=""):
        async def work(arguments):
            self.starts += 1
            if self._errors:
                raise self._errors.pop(0)
            return CallResult("paid", data='"paid"')

        return (await turn.tool(Call("", "pay", "{}", lane), work)).text


def confirm(turn):
    return turn.approve(Call("", "ship", "{}"))


async def allow(client, task):
    [request] = (await client.wait(task)).pending
    await client.answer(task, request.request_id, "allow")


@pytest.mark.parametrize(
    ("edit", "words"), [pytest.param("moved", "already run", marks=pytest.mark.long), ("typo", "raised")]
)
async def test_code_that_leaves_the_log_blocks_until_it_is_mended(client, deploy, edit, words):
    till = Till()

    def version(name):
        async def run(turn):
            if name == "typo":
                raise NameError("chrage")
            paid = await till.pay(turn, lane="elsewhere" if name == "moved" else "")
            await confirm(turn)
            return paid

        return agent_of(run, name)

    await deploy(version("first"))
    task = await client.create("desk", "Go")
    await client.wait(task)
    await deploy(version(edit))
    await allow(client, task)
    outcome = await client.wait(task)
    assert outcome.blocked.cause == pb.BLOCK_CAUSE_REPLAY_ERROR and words in outcome.blocked.message
    await deploy(version("mended"))
    await until(client, task, "core/turn_done", after=outcome.last_seq)
    assert ((await client.wait(task)).answer, till.starts) == ("paid", 1)


async def test_a_caught_exception_is_raised_again_in_a_replay_with_its_attributes(client, host):
    declined = LookupError("no card")
    declined.status_code = 402
    till = Till(declined)

    async def run(turn):
        try:
            return await till.pay(turn)
        except LookupError as error:
            await confirm(turn)
            return f"{error} {error.status_code}"

    await host(agent_of(run))
    await allow(client, task := await client.create("desk", "Go"))
    assert ((await client.wait(task)).answer, till.starts) == ("no card 402", 1)


@pytest.mark.parametrize(
    ("safe", "answer", "starts"), [(["pay"], "paid paid", 2), ([], "paid OSError: down", 1)]
)
async def test_a_retry_runs_the_tool_that_raised_only_if_it_is_safe(client, host, safe, answer, starts):
    first, second = Till(), Till(OSError("down"))

    async def run(turn):
        return f"{await first.pay(turn)} {await second.pay(turn)}"

    await host(agent_of(run, safe=safe))
    outcome = await client.run("desk", "Go")
    assert outcome.reason == "framework_error" and "down" in outcome.error
    assert (await client.wait(await client.retry(outcome.task_id))).answer == answer
    assert (first.starts, second.starts) == (1, starts)


class Costly(AdaptedModel):
    def input_tokens(self):
        return 100

    async def ask(self, stream):
        return reply("Hi", uncached=100, output=1), "Hi"


async def test_a_budget_that_runs_out_inside_a_tool_holds_the_tool(client, host):
    starts = []

    async def run(turn):
        async def work(arguments):
            starts.append(1)
            return CallResult(await turn.model(Costly("", "m")) + await turn.model(Costly("", "m")))

        return (await turn.tool(Call("", "consult", "{}"), work)).text

    await host(agent_of(run))
    outcome = await client.run("desk", "Go", config={"budget": {"tokens": 50}})
    assert outcome.over_budget
    await client.set_budget(outcome.task_id, tokens=1000)
    assert ((await client.wait(outcome.task_id)).answer, starts) == ("HiHi", [1])


@pytest.mark.parametrize(
    ("url", "reason"), [("https://provider.invalid/v1", "llm_error"), ("http://127.0.0.1:1/v1", "")]
)
async def test_a_test_calls_no_provider(url, reason):
    async with stack(agent_of(lambda turn: turn.model(Costly("openai", "m", url)))) as client:
        assert (await client.run("desk", "Go")).reason == reason


async def test_a_step_outlasts_an_outage_and_is_then_recorded():
    tries = []

    async def list_tools():
        tries.append(1)
        if len(tries) < 9:
            raise ModelError("the server is down", "transient")
        return "listed"

    async def run(turn):
        listed = await turn.step("list", list_tools)
        await confirm(turn)
        return listed

    async with stack(agent_of(run)) as client:
        await allow(client, task := await client.create("desk", "Go"))
        assert ((await client.wait(task)).answer, len(tries)) == ("listed", 9)


async def test_a_branch_that_the_framework_abandons_still_records_its_effect(client, host):
    started, finish = asyncio.Event(), asyncio.Event()

    async def work(arguments):
        started.set()
        await finish.wait()
        return CallResult("paid", data='"paid"')

    async def run(turn):
        branch = asyncio.ensure_future(turn.tool(Call("", "pay", "{}"), work))
        await started.wait()
        branch.cancel()
        asyncio.get_running_loop().call_soon(finish.set)
        return "left"

    await host(agent_of(run))
    outcome = await client.run("desk", "Go")
    assert (outcome.answer, (await client.get(outcome.task_id)).unknown_outcomes) == ("left", 0)


async def test_what_cannot_work_is_refused(client, host):
    desk = agent_of(confirm)
    with pytest.raises(StartupError, match="subagents="):
        await host(Agent("front", ScriptedModel([]), handoffs=[desk]))
    with pytest.raises(ValueError, match="test models"):
        async with stack(desk, model=ScriptedModel([])):
            pass
    with pytest.raises(TypeError, match=r"not builtins\.dict"):
        durable({})
    await host(desk)
    assert (await client.run("desk", "Go", config={"model": "openai:a"})).reason == "bad_config"


@pytest.mark.long
def test_no_framework_is_imported_until_it_is_used():
    code = "import sys, noeta_server.frameworks, noeta_server.process.runner; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"pydantic_ai", "agents", "langgraph", "langchain_core"} & set(modules)
