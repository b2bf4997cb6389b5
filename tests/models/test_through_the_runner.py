"""Adapters under a real store and runner."""

from contextlib import aclosing

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, tool
from tests.support.logs import names
from tests.support.providers import Call, Reply, Status, Think


@pytest.fixture
async def paid(host, model):
    """Hosts the agents "a" and "gated", and lists the payments that they make."""
    payments = []

    async def pay(amount: int) -> str:
        payments.append(amount)
        return f"Paid {amount}."

    gated = Agent("gated", model, tools=[tool(pay, approval=True)])
    await host(Agent("a", model, tools=[tool(pay)]), gated, retry_delay_s=0.001)
    return payments


async def retries(client, task_id):
    log = await client.events(task_id)
    return [r.event.extension_recorded.core.retry for r in log if names([r]) == ["core/retry"]]


async def test_failed_tries_are_recorded_and_retry_after_is_obeyed(provider, client, paid):
    half = [Call("pay", '{"amount":1}')]
    failures = (
        Status(429, headers={"retry-after": "0.05"}),
        Reply(half, end="error"),
        Reply(half, end="close"),
    )
    provider.script(*failures, [Think("Hm."), Call("pay", '{"amount":9007199254740993}')], "Done.")
    outcome = await client.run("a", "Pay")
    assert (outcome.answer, paid, provider.refusals) == ("Done.", [9007199254740993], [])
    recorded = await retries(client, outcome.task_id)
    assert [retry.attempt for retry in recorded] == [1, 2, 3] and 0.05 <= recorded[0].delay <= 0.0625
    assert "Paid 9007199254740993." in provider.requests[-1].text and "Hm." in provider.requests[-1].text


async def test_a_fatal_error_fails_the_task_at_once(provider, client, paid):
    provider.script(Status(404, "No such model."))
    outcome = await client.run("a", "Pay")
    assert (outcome.status, len(provider.requests)) == ("failed", 1)
    assert outcome.error.startswith("llm_error") and "No such model." in outcome.error


async def test_calls_that_share_an_id_are_approved_one_by_one(provider, client, paid):
    provider.script(*(Call("pay", f'{{"amount":{n}}}', id) for n, id in enumerate(["c0", "c0", ""])), "Done.")
    outcome = await client.run("gated", "Pay")
    for count in range(3):
        [request] = outcome.pending
        assert len(paid) == count
        await client.answer(request.task_id, request.request_id, decision="allow")
        outcome = await client.wait(outcome.task_id)
    assert (outcome.answer, paid) == ("Done.", [0, 1, 2])


async def test_a_cut_off_call_does_not_run_and_the_task_goes_on(provider, client, paid):
    provider.script(Reply([Call("pay", '{"amount":12')], stop="length"), "Sorry.")
    assert ((await client.run("a", "Pay")).answer, paid, provider.refusals) == ("Sorry.", [], [])


@pytest.mark.parametrize("api", ["anthropic"])
async def test_thinking_that_the_provider_refuses_is_dropped_once(provider, client, paid):
    stale = Status(400, "Invalid `signature` in `thinking` block", "invalid_request_error")
    provider.script([Think("Hm."), Call("pay", '{"amount":1}')], stale, "Done.")
    outcome = await client.run("a", "Pay")
    assert outcome.answer == "Done." and "Hm." not in provider.requests[-1].text
    assert [retry.repair.summary for retry in await retries(client, outcome.task_id)] == [
        "without earlier reasoning"
    ]


async def test_watchers_can_tell_a_failed_trys_text_from_the_next(provider, client, paid):
    provider.script(Reply(["No"], end="hang"), "Yes")
    task_id, seen = await client.create("a"), []
    async with aclosing(client.watch(task_id, live_text=True)) as updates:
        await anext(updates)
        await client.send(task_id, "Well?")
        async for update in updates:
            if isinstance(update, pb.LiveText):
                seen.append(update.text)
                provider.release.set()
            elif (name := names([update])[0]) in ("core/retry", "ModelReplied"):
                seen.append(name)
                if name == "ModelReplied":
                    break
    assert seen[:2] == ["No", "core/retry"] and "No" not in seen[2:]
    assert (await client.wait(task_id)).answer == "Yes"
