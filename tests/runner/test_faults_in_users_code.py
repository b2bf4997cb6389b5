"""Whatever users' code raises is its own failure, and the runner carries on."""

import asyncio
import contextvars
from dataclasses import dataclass

import pytest

from noeta_client.content import text_of
from noeta_server import Agent, StepFailed, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin
from tests.support.agents import results


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class NotAnException(BaseException):
    pass


# A stray CancelledError is what awaiting another's cancelled task or future gives.
KINDS = [asyncio.CancelledError, SystemExit, KeyboardInterrupt, GeneratorExit, NotAnException, Unprintable]


@pytest.fixture(params=[*KINDS, "group"])
def kind(request):
    return ZeroDivisionError if request.param == "group" else request.param


@pytest.fixture
def store_settings():
    """No takeover can hide a task that its runner dropped."""
    return {"lease_s": 3600}


@pytest.fixture
def broken(kind):
    async def raises(*_):
        raise kind

    async def raises_in_a_task_group(*_):
        async with asyncio.TaskGroup() as group:
            group.create_task(raises())

    return raises_in_a_task_group if kind is ZeroDivisionError else raises


async def test_a_tool_gets_an_error_result_from_its_one_start(client, host, kind, broken):
    starts = []

    @tool(read_only=True)
    async def look() -> None:
        starts.append(1)
        await broken()

    await host(Agent("a", ScriptedModel([call("look"), "Done."]), tools=[look]))
    outcome = await client.run("a", "Go")
    [finished] = results(await client.events(outcome.task_id))
    assert (outcome.answer, finished.result.is_error, starts) == ("Done.", True, [1])
    assert ("exit the process" if kind is SystemExit else kind.__name__) in text_of(finished.result.content)


async def test_a_validator_refuses_the_call(client, host, kind):
    @dataclass
    class Order:
        cents: int

        def __post_init__(self):
            raise kind

    @tool
    def pay(order: Order) -> None:
        pytest.fail("It ran")

    await host(Agent("a", ScriptedModel([call("pay", order={"cents": 1}), "Done."]), tools=[pay]))
    outcome = await client.run("a", "Go")
    [finished] = results(await client.events(outcome.task_id))
    assert outcome.answer == "Done."
    assert text_of(finished.result.content).startswith(f"Invalid arguments for pay: {kind.__name__}")


async def test_a_step_fails(client, host, kind, broken):
    @workflow
    async def flow(ctx):
        try:
            await ctx.step("pay", broken)
        except StepFailed as failure:
            return str(failure)

    await host(flow)
    assert kind.__name__ in (await client.run("flow", "Go")).answer


async def test_a_model_fails_the_turn(client, host, kind, broken):
    await host(Agent("a", ScriptedModel(broken)))
    assert (await client.run("a", "Go")).error.startswith(f"llm_error: {kind.__name__}")


async def test_a_hook_fails_the_turn(client, host, kind, broken):
    class Broken(Plugin):
        name = "broken"
        before_model = broken

    await host(Agent("a", ScriptedModel(["Hi."]), plugins=[Broken()]))
    assert f"broken.before_model failed: {kind.__name__}" in (await client.run("a", "Go")).error


async def test_a_preview_becomes_a_warning(client, host, kind, broken):
    @tool(approval=True)
    async def pay() -> str:
        return "paid"

    pay.preview = broken
    await host(Agent("a", ScriptedModel([call("pay")]), tools=[pay]))
    [request] = (await client.run("a", "Go")).pending
    assert kind.__name__ in request.detail_json


async def test_a_job_leaves_a_notice(client, host, kind, broken):
    class Starts(Plugin):
        name = "starts"

        def on_start(self, view):
            view.keep_claim("watch", broken)

    await host(Agent("a", ScriptedModel(["Hi."]), plugins=[Starts()]))
    async for recorded in client.watch(await client.create("a", "Go")):
        if notice := recorded.event.extension_recorded.core.notice.text:
            break
    assert notice.startswith(f"The job watch failed: {kind.__name__}")


async def test_a_step_that_cancels_its_own_task_as_it_returns_keeps_its_result(client, host):
    async def pay(size: int) -> str:
        asyncio.current_task().cancel()
        return "x" * size

    @workflow
    async def flow(ctx):
        return [len(await ctx.step("pay", pay, size)) for size in (1, 300_000)]

    await host(flow)
    assert (await client.run("flow", "Go")).answer == "[1,300000]"


async def test_what_parallel_tools_put_in_their_context_does_not_reach_hooks(client, host):
    user, seen = contextvars.ContextVar("user", default="nobody"), []

    @tool(read_only=True)
    async def look() -> None:
        user.set("ann")

    class Audit(Plugin):
        name = "audit"

        def after_tool(self, *_):
            seen.append(user.get())

    model = ScriptedModel([[call("look"), call("look")], "Done."])
    await host(Agent("a", model, tools=[look], plugins=[Audit()]))
    assert ((await client.run("a", "Go")).answer, seen) == ("Done.", ["nobody", "nobody"])


async def test_a_runner_that_stops_lets_its_steps_clean_up(client, deploy):
    entered, cleaned = asyncio.Event(), []

    async def hold() -> None:
        entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            for _ in range(100):
                await asyncio.sleep(0)
            cleaned.append(True)

    @workflow
    async def flow(ctx):
        await ctx.step("hold", hold)

    await deploy(flow)
    await client.create("flow", "Go")
    await entered.wait()
    await deploy(flow)
    assert cleaned == [True]
