"""What an app shares between its tasks, and what it works out for each of them."""

from contextlib import asynccontextmanager, nullcontext

import pytest

from noeta_server import Agent, ToolContext, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.startup import StartupError
from tests.support.agents import Gate, Recording, crash, results


@tool
def show(ctx: ToolContext) -> str:
    return ctx.deps


async def test_deps_are_opened_once_for_a_runner_and_closed_with_it(client, host):
    history = []

    async def pool():
        history.append("opened")
        yield "the pool"
        history.append("closed")

    @workflow(deps=pool)
    async def flow(ctx):
        return await ctx.step("use", lambda: ctx.deps)

    runner = await host(Agent("a", ScriptedModel([call("show"), "Done."]), tools=[show], deps=pool), flow)
    [finished] = results(await client.events((await client.run("a", "Go")).task_id))
    assert finished.result.content[0].text == (await client.run("flow", "Go")).answer == "the pool"
    await crash(runner)
    assert history == ["opened", "closed"]


async def test_deps_may_be_given_in_any_of_the_usual_forms(client, host):
    def generator():
        yield "it"

    @asynccontextmanager
    async def manager():
        yield "it"

    async def coroutine():
        return "it"

    forms = [generator, manager, manager(), nullcontext("it"), coroutine, lambda: "it", "it"]
    model = ScriptedModel(lambda request: request.system)
    await host(*(Agent(f"a{n}", model, prompt=lambda ctx: ctx.deps, deps=f) for n, f in enumerate(forms)))
    assert {(await client.run(f"a{n}", "Go")).answer for n in range(len(forms))} == {"it"}


async def test_deps_that_cannot_be_opened_keep_the_runner_from_starting(host):
    def pool():
        raise ConnectionError("the database is away")

    with pytest.raises(StartupError, match=r"deps of 'a'.*the database is away"):
        await host(Agent("a", ScriptedModel([]), deps=pool))


@pytest.mark.parametrize("on_edit", ["keep", "update", "rerun"])
async def test_a_prompt_function_is_called_once_a_turn_even_across_a_crash(client, deploy, on_edit):
    (gate := Gate(approval=True)).open()
    model, numbers = Recording([call("hold"), "One.", "Two."]), iter(range(9))

    async def prompt(ctx):
        return f"Prompt {next(numbers)}"

    await deploy(agent := Agent("a", model, prompt=prompt, tools=[gate.tool], on_edit=on_edit))
    [request] = (await client.wait(task_id := await client.create("a", "Go"))).pending
    await deploy(agent)
    await client.answer(task_id, request.request_id, "allow")
    await client.wait(task_id)
    await client.send(task_id, "More")
    await client.wait(task_id)
    assert [request.system for request in model.requests] == ["Prompt 0", "Prompt 0", "Prompt 1"]


async def test_a_prompt_function_that_fails_costs_only_its_turn(client, host):
    texts = iter([None, "Fine."])
    await host(Agent("a", ScriptedModel(lambda request: request.system), prompt=lambda ctx: next(texts)))
    task_id = await client.create("a", "Go")
    assert "must return text" in (await client.wait(task_id)).error
    await client.send(task_id, "Again")
    assert (await client.wait(task_id)).answer == "Fine."
    await host(Agent("b", ScriptedModel([]), prompt=lambda ctx: ctx.context["name"]))
    assert "context are: user" in (await client.run("b", "Go", context={"user": "ann"})).error
    with pytest.raises(TypeError, match="function of one parameter"):
        Agent("a", ScriptedModel([]), prompt=lambda: "No context.")
