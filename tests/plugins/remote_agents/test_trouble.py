"""Outages, lost replies, cancels and kills. The remote agent counts how often it was started."""

import asyncio
from contextlib import AsyncExitStack

import pytest
from starlette.responses import Response

from noeta_client import Client
from noeta_client import v1 as pb
from noeta_server import RemoteAgent
from noeta_server.testing import stack
from tests.support.agents import until
from tests.support.remote_agents import in_words, lead_of, said
from tests.support.servers.a2a_agent import Remote, echo, rpc_error, text
from tests.support.waiting import asked

pytestmark = pytest.mark.long


def hold(remote):
    """The remote task goes on once the event is set."""
    release = asyncio.Event()

    async def work(task, message):
        await release.wait()
        await echo(task, message)

    remote.work = work
    return release


async def child_of(client, task_id):
    await until(client, task_id, "core/parked")
    [child] = await client.tasks(parent_id=task_id)
    return child.id


async def test_a_remote_that_is_down_at_the_start_is_waited_for(host, client):
    remote = Remote()
    await host(lead_of(remote.url))
    task_id = await client.create("lead", "go")
    await until(client, await child_of(client, task_id), "core/retry")
    async with remote.listening():
        assert said(await client.wait(task_id)) == "Did: Refund A-17"
    assert len(remote.messages) == 1


async def test_every_call_is_made_again_after_passing_trouble(remote):
    release = hold(remote)
    trouble = {"card": [503, 500], "probe": [503], "SendMessage": [429, 425], "GetTask": [502, 401, 429]}

    async def fail(method, forward):
        if method == "SubscribeToTask":
            release.set()
            return Response("data: {", media_type="text/event-stream")
        return Response(status_code=trouble[method].pop()) if trouble.get(method) else None

    remote.intercept = fail
    async with stack(lead_of(remote.url)) as client:
        assert said(await client.run("lead", "go")) == "Did: Refund A-17"
    assert len(remote.messages) == 1 and not any(trouble.values())


async def test_a_refused_resend_does_not_hide_the_first_send(remote):
    async def lose_then_refuse(method, forward):
        if method != "SendMessage":
            return None
        if remote.messages:
            return Response(status_code=400)
        await forward(reply=False)
        return Response(status_code=502)

    remote.intercept = lose_then_refuse
    async with stack(lead_of(remote.url, resend=True)) as client:
        assert said(await client.run("lead", "go")) == "Did: Refund A-17"


@pytest.mark.parametrize(("turn_only", "moment"), [(False, "sending"), (True, "waiting")])
async def test_a_cancel_or_a_stop_reaches_the_remote_task(remote, host, client, turn_only, moment):
    hold(remote)
    reached = hang(remote, "SendMessage" if moment == "sending" else "GetTask")
    await host(lead_of(remote.url))
    task_id = await client.create("lead", "go")
    await reached.wait()
    await client.cancel(task_id, turn_only=turn_only)
    await remote.cancelled.wait()
    assert (await client.wait(await child_of(client, task_id))).status == "cancelled"


@pytest.mark.parametrize("refusal", [Response(status_code=401), rpc_error(-32002)])
async def test_a_cancel_that_is_refused_leaves_a_notice(remote, refusal):
    async def refuse(method, forward):
        return refusal if method == "CancelTask" else None

    remote.work = lambda task, message: task.requires_auth()
    remote.intercept = refuse
    async with stack(RemoteAgent("billing", remote.url)) as client:
        failed = await client.run("billing", "go")
        assert "may still be running" in str(await client.events(failed.task_id))


async def test_a_cancel_during_a_send_that_cannot_be_found_leaves_a_notice(remote):
    reached = hang(remote, "SendMessage", taken=False)
    async with stack(RemoteAgent("billing", remote.url)) as client:
        task_id = await client.create("billing", "go")
        await reached.wait()
        await client.cancel(task_id)
        assert (await client.wait(task_id)).status == "cancelled"
        assert "may still be running" in str(await client.events(task_id))


async def test_a_long_task_holds_no_runner_and_outlives_a_drain(remote, host, client, monkeypatch):
    monkeypatch.setattr("noeta_server.plugins.remote_agents.exchange._HOLD_S", 0.1)
    release = hold(remote)
    first = await host(lead_of(remote.url))
    task_id = await client.create("lead", "go")
    parked = await until(client, await child_of(client, task_id), "Waiting")
    assert parked.event.waiting.on == pb.WAIT_ON_TIMER
    first.drain()
    await first.wait()
    await host(lead_of(remote.url))
    release.set()
    assert said(await client.wait(task_id)) == "Did: Refund A-17"
    assert len(remote.messages) == 1 and not remote.cancelled.is_set()


def hang(remote, hung_method, *, taken=True):
    """The next call of that method gets no reply. The event is set once it has arrived."""
    reached = asyncio.Event()

    async def intercept(method, forward):
        if method == hung_method:
            remote.intercept = None
            if taken:
                await forward(reply=False)
            reached.set()
            await asyncio.Event().wait()

    remote.intercept = intercept
    return reached


async def test_a_runner_is_killed_in_each_window(cluster):
    """One runner holds a task in each window when it is killed."""
    remotes = {name: Remote() for name in ("reaching", "unsent", "sent", "waiting", "answering")}
    app = cluster.workspace / "app.py"
    lines = [f"{name} = RemoteAgent({name!r}, {each.url!r})" for name, each in remotes.items()]
    app.write_text("\n".join(["from noeta_server import RemoteAgent", *lines]))

    async def ask_once(task, message):
        if message.parts[0].text == "go":
            return await task.requires_input(task.new_agent_message(text("Sure?")))
        return await echo(task, message)

    remotes["answering"].work, release = ask_once, hold(remotes["waiting"])
    await asyncio.to_thread(cluster.store)
    runner = await asyncio.to_thread(cluster.runner, app)
    async with AsyncExitStack() as parts:
        client = await parts.enter_async_context(Client(cluster.address, token=cluster.token))
        for each in remotes.values():
            await parts.enter_async_context(each.listening())
        tasks = {"answering": await client.create("answering", "go")}
        [request] = await asked(client, tasks["answering"])
        windows = [
            hang(remotes["reaching"], "card"),
            hang(remotes["unsent"], "SendMessage", taken=False),
            hang(remotes["sent"], "SendMessage"),
            hang(remotes["waiting"], "GetTask"),
            hang(remotes["answering"], "SendMessage"),
        ]
        await client.answer(request.task_id, request.request_id, data=in_words("yes"))
        tasks |= {name: await client.create(name, "go") for name in remotes if name not in tasks}
        for reached in windows:
            await reached.wait()

        runner.kill()
        await asyncio.to_thread(cluster.runner, app)
        release.set()
        outcomes = {name: await client.wait(task_id) for name, task_id in tasks.items()}
        logs = {name: str(await client.events(task_id)) for name, task_id in tasks.items()}

    assert "outcome is unknown: its runner stopped while it sent" in outcomes.pop("unsent").error
    assert [name for name, log in logs.items() if "unknown: true" in log] == ["unsent"]
    assert [each.answer for each in outcomes.values()] == ["Did: yes", "Did: go", "Did: go", "Did: go"]
    sent = {name: [message.parts[0].text for message in each.messages] for name, each in remotes.items()}
    assert sent == {
        "reaching": ["go"],
        "unsent": [],
        "sent": ["go"],
        "waiting": ["go"],
        "answering": ["go", "yes"],
    }
