"""Users' code can raise what is not an Exception. That is its failure, and the runner carries on."""

import asyncio

import pytest

from noeta_server import Agent, StepFailed, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin

# A stray CancelledError is what awaiting another's cancelled task or future gives.
pytestmark = pytest.mark.parametrize("kind", [asyncio.CancelledError, SystemExit])


@pytest.fixture
def store_settings():
    """No takeover can hide a task that its runner dropped."""
    return {"lease_s": 3600}


@pytest.fixture
def broken(kind):
    async def raises(*_):
        raise kind

    return raises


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
