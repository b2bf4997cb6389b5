"""Limits with real runners: on turns, side calls and fallbacks, and through each interface."""

import asyncio

import httpx2
import pytest

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server import Agent, WorkflowContext, workflow
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models import ModelError, ScriptedModel
from noeta_server.models.faults import for_the_log, provider_error
from noeta_server.plugins import Plugin
from noeta_server.testing import stack
from tests.support.agents import Recording, Stalling, reply
from tests.support.logs import names


class Guard(Plugin):
    """Makes two side calls ahead of every call of the turn."""

    name = "guard"

    async def before_model(self, task):
        for _ in range(2):
            await task.complete(ModelRequest(messages=[], purpose="guard"))


def answering(name="m"):
    return Recording(lambda request: reply("Yes.", uncached=30, output=70), name=name)


async def in_line(client, task_id):
    """Return what `explain` says once the task waits for a limit with no runner."""
    while True:
        (finding,) = await client.explain(task_id)
        if finding.kind == pb.FINDING_KIND_LIMIT and not (await client.get(task_id)).runner_id:
            return finding


@pytest.mark.parametrize("plugins", [[], [Guard()]], ids=["turn", "side call"])
async def test_a_task_that_waits_holds_no_slot_and_leaves_no_trace(client, host, plugins):
    stuck = Stalling()
    await host(
        Agent("stuck", stuck),
        Agent("next", answering("stalling"), plugins=plugins),
        Agent("free", answering()),
        concurrency=2,
    )
    await client.set_limit(model="stalling", concurrency=1)
    first = await client.create("stuck", "Go")
    await stuck.entered.wait()
    second = await client.create("next", "Go")
    assert "the model 'stalling' (1 at once)" in (await in_line(client, second)).text
    assert (await client.run("free", "Go")).answer == "Yes."
    await client.cancel(first)
    assert (await client.wait(second)).answer == "Yes."
    assert names(await client.events(second)).count("ModelCalled") == 1


async def test_two_runners_keep_to_one_cap_with_hooks_that_call_the_model(client, host):
    running = most = calls = 0

    async def answer(request):
        nonlocal running, most, calls
        running, calls = running + 1, calls + 1
        most = max(most, running)
        await client.limits()
        running -= 1
        return reply("Yes.", uncached=30, output=70)

    for _ in range(2):
        await host(Agent("desk", ScriptedModel(answer, name="m"), plugins=[Guard()]))
    await client.set_limit(model="m", concurrency=2, tpm=1_000_000)
    outcomes = await asyncio.gather(*(client.run("desk", "Go") for _ in range(6)))
    assert {each.answer for each in outcomes} == {"Yes."} and most <= 2 and calls == 18
    assert (await client.limits())[0].use[:] == [pb.LimitUse(tokens=1800, calls=18)]


async def test_a_call_that_can_never_fit_fails_its_turn_and_can_be_retried(client, host):
    await host(Agent("desk", answering()))
    await client.set_limit(model="m", tpm=200)
    outcome = await client.run("desk", "word " * 400)
    assert "can never fit" in outcome.error and "noeta limit set --model m --tpm" in outcome.error
    await client.set_limit(model="m", tpm=2000)
    assert (await client.wait(await client.retry(outcome.task_id))).answer == "Yes."


async def test_a_429_sends_other_runners_calls_to_the_fallback_which_has_its_own_limit(client, host):
    def refuse(request):
        raise for_the_log(provider_error({"message": "Slow down"}, 429, {"retry-after": "50"}), "first")

    models = {name: [Recording(refuse, name="first"), answering()] for name in "ab"}
    for name, both in models.items():
        await host(Agent(name, both))
    await client.set_limit(model="m", rpm=2)
    assert [(await client.run(name, "Go")).answer for name in "ab"] == ["Yes."] * 2
    assert [len(both[0].requests) for both in models.values()] == [1, 0]
    assert "'m' (2 calls a minute)" in (await in_line(client, await client.create("b", "Go"))).text
    assert [each.model for each in await client.limits() if each.paused_until] == ["first"]


async def test_a_try_that_is_repeated_at_once_is_counted_too(client, host):
    tries = iter([ModelError("down", "transient"), reply("Yes.", output=1)])

    def flaky(request):
        if isinstance(outcome := next(tries), ModelError):
            raise outcome
        return outcome

    await host(Agent("desk", ScriptedModel(flaky, name="m")), retry_delay_s=0.001)
    await client.set_limit(model="m", rpm=10, concurrency=1)
    assert (await client.run("desk", "Go")).answer == "Yes."
    assert (await client.limits())[0].use[0].calls == 2


@workflow
async def countdown(ctx: WorkflowContext, n: int) -> str:
    return (await ctx.task("countdown", str(n - 1))).answer if n else "lift-off"


def test_a_test_stack_skips_the_wait_and_a_parent_does_not_keep_its_child_out():
    with stack(Agent("desk", answering()), countdown) as client:
        client.set_limit(model="m", rpm=1)
        client.set_limit(agent="countdown", concurrency=1)
        before = client.now()
        assert [client.run("desk", "Go").answer for _ in range(3)] == ["Yes."] * 3
        assert 120 < client.now() - before < 180
        assert client.run("countdown", "2").answer == "lift-off"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tpm": 1}, "exactly one"),
        ({"model": "m", "agent": "a", "concurrency": 1}, "exactly one"),
        ({"model": "m"}, "at least one"),
        ({"agent": "a", "tpm": 1}, "only concurrency"),
        ({"model": "m", "per": "a b", "rpm": 1}, "label's key"),
        ({"model": "m", "tpm": 2**63}, "tpm"),
        ({"model": "m", "rpm": -1}, "rpm"),
    ],
)
async def test_a_bad_limit_is_refused(client, fields, words):
    with pytest.raises(InvalidRequest, match=words):
        await client.set_limit(**fields)


async def test_over_http(server, web):
    async with httpx2.AsyncClient(
        base_url=web.url, trust_env=False, headers={"authorization": f"Bearer {server.token}"}, timeout=None
    ) as http:
        await http.put("/v1/limits", json={"model": "a:b/c", "tpm": 5, "rpm": 6})
        changed = (await http.put("/v1/limits", json={"model": "a:b/c", "rpm": 7})).json()
        assert (changed["tpm"], changed["rpm"]) == (5, 7)
        assert (await http.get("/v1/limits")).json()["limits"] == [changed]
        assert (await http.delete("/v1/limits", params={"model": "a:b/c"})).json()["existed"]


@pytest.mark.long
async def test_on_the_command_line(client, host, noeta):
    await host(Agent("desk", answering()))
    assert await noeta("limit", "set", "--model", "m", "--per", "tenant", "--rpm", "1") == (
        0,
        "model m per tenant: 1 calls a minute\n",
    )
    await client.run("desk", "Go", labels={"tenant": "acme"})
    await in_line(client, task := await client.create("desk", "Go", labels={"tenant": "acme"}))
    assert "the model 'm' for tenant=acme" in (await noeta("show", task))[1]
    assert (await noeta("limit", "list"))[1] == "model m per tenant\tacme\t100\t1 of 1\t0\t1\t-\n"
    assert (await noeta("limit", "delete", "--model", "m", "--per", "tenant"))[0] == 0
    assert (await client.wait(task)).answer == "Yes."


async def test_names_that_seem_misspelt_are_pointed_out(client, host, noeta):
    await host(Agent("desk", ScriptedModel(["Yes."], name="m")))
    await client.run("desk", "Go", labels={"customer": "acme"})
    with pytest.warns(UserWarning, match="n is not the first model of any agent; those are m"):
        assert (await client.set_limit(model="n", tpm=1e4)).tpm == 10_000
    _, said = await noeta("limit", "set", "--model", "m", "--per", "Customer", "--tpm", "1.5k")
    assert "1,500 tokens" in said and "their labels are customer" in said
    _, said = await noeta("limit", "list")
    assert "n is not the first model" in said and "no recent task has the label Customer" in said
    code, said = await noeta("limit", "set", "--model", "m", "--rpm", "ten")
    assert code == 2 and "60k" in said
