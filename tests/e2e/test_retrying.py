"""Retrying agents' tasks and turns, and resolving unknown outcomes, through each interface."""

import asyncio
import io
import sqlite3
from contextlib import closing

import httpx2
import pytest

from noeta_client import Client, SyncClient, errors
from noeta_client import v1 as pb
from noeta_server import Agent, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from tests.support.agents import Gate, Recording, reply, spoken, until
from tests.support.data import exported, problems
from tests.support.servers.wire import taken
from tests.support.stores import blocked, child

ONCE = {"one_shot": True}


def failing(times, *then):
    """A model that fails that often, and then gives these replies."""
    script = [None] * times + list(then or ["Done."])

    def answer(request):
        if (step := script.pop(0)) is None:
            raise ModelError("no credit")
        return step

    return Recording(answer)


def ended(status=pb.TASK_STATUS_FAILED):
    return pb.Event(task_ended={"status": status, "error": "llm_error: no credit"})


async def test_a_failed_task_goes_on_in_one_successor_that_its_key_and_its_id_lead_to(client, host):
    await host(Agent("a", model := failing(1)))
    first = (await client.run("a", "Go", dedupe_key="job")).task_id
    log = await client.events(first)
    assert set(await asyncio.gather(*(client.retry(first) for _ in range(5)))) == {f"{first}.1"}
    for outcome in (await client.wait(first), await client.run("a", "Go", dedupe_key="job")):
        assert (outcome.task_id, outcome.answer) == (f"{first}.1", "Done.")
    assert [spoken(request.messages) for request in model.requests] == [["Go"], ["Go"]]
    assert (await client.get(first)).continued_as == f"{first}.1" and await client.events(first) == log
    assert [(task.id, task.title) for task in await client.tasks(newest_only=True)] == [(f"{first}.1", "Go")]
    assert await problems(client) == []


async def test_a_retry_stays_with_the_agent_that_the_task_was_handed_to(client, host):
    billing = Agent("billing", failing(1, "Refunded."))
    await host(Agent("desk", ScriptedModel([call("hand_off", agent="billing")]), handoffs=[billing]))
    outcome = await client.wait(await client.retry((await client.run("desk", "Go")).task_id))
    assert (outcome.answer, (await client.get(outcome.task_id)).agent) == ("Refunded.", "billing")


async def test_a_resend_is_not_a_second_retry_even_when_the_first_has_failed(client, host):
    await host(Agent("a", failing(2)))
    first = (await client.run("a", "Go")).task_id
    for _ in range(2):
        assert await client.retry(first, dedupe_key="k") == f"{first}.1"
        assert (await client.wait(first)).status == "failed"
    assert (await client.wait(await client.retry(first))).task_id == f"{first}.2"


async def test_a_failed_turn_is_reopened_in_place_with_a_fresh_allowance(client, host):
    async def answer(request):
        if len(request.messages) == 1:
            return call("hold")
        await both_asked.wait()
        return "Done."

    (gate := Gate()).open()
    both_asked = asyncio.Event()
    await host(Agent("a", model := Recording(answer), tools=[gate.tool]))
    task = await client.create("a", "Go", config={"max_turns": 1})
    assert (await client.wait(task)).reason == "max_turns"
    await client.signal(task, "anything")
    assert await asyncio.gather(client.retry(task), client.retry(task)) == [task, task]
    both_asked.set()
    assert (await client.wait(task)).answer == "Done."
    assert spoken(model.requests[-1].messages) == ["Go", "hold()", "-> hold finished"]
    assert (len(model.requests), gate.starts) == (2, 1)
    with pytest.raises(errors.NotRetryable, match=f"has not failed. Instead: noeta send {task} TEXT"):
        await client.retry(task)


async def test_a_turn_that_failed_on_a_reply_does_not_ask_the_model_to_continue_that_reply(client, host):
    await host(Agent("a", model := Recording([reply("No.", pb.STOP_REASON_REFUSAL), "Yes."])))
    first = (await client.run("a", "Go")).task_id
    assert (await client.wait(await client.retry(first))).answer == "Yes."
    assert model.requests[-1].messages[-1].role == pb.ROLE_USER


async def test_a_retry_keeps_what_was_spent(client, host):
    (gate := Gate()).open()
    await host(Agent("a", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool]))
    first = await client.run("a", "Go", config={"max_turns": 1, "budget": {"tokens": 1}})
    assert first.reason == "max_turns"
    assert "is spent" in (await client.wait(await client.retry(first.task_id))).over_budget
    await client.set_budget(first.task_id, tokens=10_000)
    assert (await client.wait(first.task_id)).answer == "Done."


async def test_a_wave_s_task_keeps_what_it_spent_of_its_own_budget(client, host):
    @workflow
    async def flow(ctx, text):
        await ctx.task("a", text, config={"max_turns": 1, "budget": {"tokens": 1}})

    (gate := Gate()).open()
    await host(flow, Agent("a", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool]))
    run = (await client.run("flow", "Go")).task_id
    assert "is spent" in (await client.wait(await client.retry(run))).over_budget


async def test_a_retry_gets_the_messages_that_the_failed_task_had_not_answered(client, wire, host):
    task = await wire.claim_new(text="Go", config=ONCE)
    await wire.append(task, taken(task))
    await client.send(task.task_id, "And this")
    await wire.append(task, intent=[ended()])
    await host(Agent("desk", model := Recording(["Done."])))
    assert (await client.wait(await client.retry(task.task_id))).answer == "Done."
    assert spoken(model.requests[-1].messages) == ["Go", "And this"]


async def test_an_agent_that_has_moved_on_hears_how_its_retried_child_ended(client, host):
    model = Recording([call("delegate", agent="kid", task="Go"), "It failed.", "Good."])
    await host(Agent("parent", model, subagents=[Agent("kid", failing(1))]))
    parent = await client.create("parent", "Go")
    await client.wait(parent)
    [kid] = await client.tasks(parent_id=parent)
    await client.wait(await client.retry(kid.id))
    assert (await client.wait(parent)).answer == "Good."
    assert spoken(model.requests[-1].messages)[-1] == f"Background task {kid.id} ended (done):\nDone."
    assert await problems(client) == []


async def test_a_retry_waits_for_descendants_that_are_still_stopping(client, wire):
    root = await wire.claim_new(text="Go")
    await wire.append(root, taken(root), children=[child("kid")])
    kid = await wire.claim()
    await wire.append(root, intent=[ended()])
    retrying = asyncio.create_task(client.retry(root.task_id))
    for _ in range(10):
        assert not (await client.get(root.task_id)).continued_as
    await wire.append(kid, intent=[ended(pb.TASK_STATUS_CANCELLED)])
    assert await retrying == f"{root.task_id}.1"


async def test_a_wave_starts_no_attempt_beside_a_person_s_retry(client, wire):
    root = await wire.claim_new(text="Go")
    await wire.append(root, taken(root), children=[child("kid")])
    await wire.append(await wire.claim(), intent=[ended()])
    await client.retry("kid")
    attempt = pb.NewChild(task_id="again", agent="desk", history_from="kid")
    assert (await wire.append(root, children=[attempt])).withheld == pb.WITHHELD_UNREAD


async def test_a_task_that_has_not_failed_is_refused_with_what_to_do(client, wire):
    task = await wire.claim_new(text="Go")
    with pytest.raises(errors.NotRetryable, match="it is running, and has not failed"):
        await client.retry(task.task_id)
    await wire.append(task, taken(task), intent=[blocked()])
    with pytest.raises(errors.NotRetryable, match=f"Instead: noeta resume {task.task_id}"):
        await client.retry(task.task_id)
    await client.cancel(task.task_id)
    await wire.append(await wire.claim(), intent=[ended(pb.TASK_STATUS_CANCELLED)])
    with pytest.raises(errors.NotRetryable, match=f"Instead: noeta fork {task.task_id}"):
        await client.retry(task.task_id)
    with pytest.raises(errors.TaskNotFound):
        await client.retry("nothing")
    for kind in ("retry", "resolved", "child_retried"):
        with pytest.raises(errors.InvalidRequest, match="Clients cannot post"):
            await client.post(task.task_id, {"kind": kind})


@pytest.fixture
async def cut_short(host):
    """An agent whose two calls both time out."""
    await host(
        Agent("a", ScriptedModel([[call("hold"), call("hold")], "Hm."]), tools=[Gate(timeout=0.01).tool])
    )


async def still_unknown(client, task):
    calls = [each.call_id for each in await client.explain(task) if each.call_id]
    listed = [each.unknown_outcomes for each in await client.tasks(unknown_outcomes=True)]
    assert listed == ([len(calls)] if calls else [])
    return calls


@pytest.mark.parametrize("one_shot", [True, False])
async def test_a_resolution_survives_a_repair_an_export_and_an_import(client, home, cut_short, one_shot):
    task = await client.create("a", "Go", config={"one_shot": one_shot})
    await client.wait(task)
    first, second = await still_unknown(client, task)
    with pytest.raises(errors.InvalidRequest, match="2 calls named 'hold'"):
        await client.resolve(task, "hold")
    with pytest.raises(errors.CallNotFound, match="noeta show"):
        await client.resolve(task, "other")
    with pytest.raises(errors.InvalidRequest, match="only with a call that happened"):
        await client.resolve(task, first, result=1)
    token = await client.create_token("ann", "client")
    async with Client(client.address, token=token.secret) as ann:
        await ann.resolve(task, first, note="Unsure")
    repeats = [
        (await client.resolve(task, first, note=note)).repeat for note in ("Paid", "Paid", "Twice", "Twice")
    ]
    assert repeats == [False, True, False, True] and await still_unknown(client, task) == [second]
    assert (await client.wait(task)).answer == "Hm." and await problems(client) == []

    with closing(sqlite3.connect(home / "noeta.db")) as db, db:
        db.execute("DELETE FROM tasks")
    assert await problems(client, repair=True) and await still_unknown(client, task) == [second]
    archive = await exported(client, task)
    assert b'"note":"Paid"' in archive and b'"by":"ann"' in archive
    await client.cancel(task)
    await until(client, task, "TaskEnded")
    await client.delete(task)
    await client.import_file(io.BytesIO(archive))
    assert await still_unknown(client, task) == [second]
    await client.resolve(task, "hold")
    assert await still_unknown(client, task) == []


async def test_the_blocking_client_and_http_retry_and_resolve(server, web, client, host, cut_short):
    await host(Agent("b", failing(2)))
    failed, unknown = (await client.run("b", "Go")).task_id, (await client.run("a", "Go")).task_id
    first, second = await still_unknown(client, unknown)
    with SyncClient(server.address, token=server.token) as blocking:
        await client.wait(await asyncio.to_thread(blocking.retry, failed))
        await asyncio.to_thread(blocking.resolve, unknown, first, happened=False)
    headers = {"Authorization": f"Bearer {server.token}"}
    async with httpx2.AsyncClient(
        base_url=f"{web.url}/v1/tasks", headers=headers, trust_env=False, timeout=None
    ) as http:
        assert (await http.post(f"/{failed}/retry")).json()["task_id"] == f"{failed}.2"
        assert "NOT_RETRYABLE" in (await http.post(f"/{unknown}/retry")).text
        assert (await http.post(f"/{unknown}/resolve", json={"call_id": second, "happened": True})).is_success
    assert (await client.wait(failed)).answer == "Done." and await still_unknown(client, unknown) == []


@pytest.mark.long
async def test_the_command_waits_and_the_list_of_failures_follows(client, host, noeta):
    await host(Agent("a", failing(2)))
    first = (await client.run("a", "Go")).task_id
    assert await noeta("retry", first[:6]) == (0, f"{first}.1\n")
    await client.wait(first)
    code, output = await noeta("retry", first[:6], "--wait")
    assert code == 0 and "Done." in output
    assert first not in (await noeta("tasks", "--status", "failed"))[1]
    assert "failed (retried)" in (await noeta("tasks"))[1]
    code, output = await noeta("retry", f"{first}.2")
    assert code == 1 and "has not failed" in output
