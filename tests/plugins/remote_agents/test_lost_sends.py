"""A send whose reply is lost is made again only if that is safe, or a person says that it was not taken."""

import asyncio

import grpc
import pytest
from a2a.server.request_handlers import GrpcHandler

from noeta_client import NoetaError
from noeta_server import Agent, RemoteAgent, workflow
from noeta_server.models import ScriptedModel
from noeta_server.testing import stack
from tests.support.agents import until
from tests.support.remote_agents import in_words
from tests.support.servers.a2a_agent import Remote, echo, rpc_error, text
from tests.support.servers.mesh_proxy import MeshProxy
from tests.support.waiting import asked

pytestmark = pytest.mark.long


@pytest.fixture
async def proxy(remote):
    async with MeshProxy(remote.url).listening() as running:
        yield running


@pytest.fixture
async def caller(proxy):
    billing = RemoteAgent("billing", proxy.url)

    @workflow
    async def month_end(ctx):
        [result] = await ctx.wave("bills", [ctx.task(billing, "go")], retries=1)
        return result.answer

    async with stack(billing, month_end, RemoteAgent("harmless", proxy.url, resend=True)) as client:
        yield client


def refuse(remote, refused_method, code):
    async def intercept(method, forward):
        return rpc_error(code) if method == refused_method else None

    remote.intercept = intercept


def list_nothing(remote):
    refuse(remote, "ListTasks", -32004)


async def retried(client, task_id):
    return await client.wait(await client.retry(task_id))


async def test_a_proxys_error_is_no_proof_that_nothing_started(remote, proxy, caller):
    proxy.lost["SendMessage"] = [503]
    assert (await caller.run("billing", "listed")).answer == "Did: listed"
    list_nothing(remote)
    proxy.lost["SendMessage"] = [408, 502, 503, 504]
    for outcome in await asyncio.gather(*(caller.run("billing", name) for name in "abcd")):
        assert "outcome is unknown" in outcome.error
    assert sorted(each.parts[0].text for each in remote.messages) == [*"abcd", "listed"]


async def test_unavailable_over_grpc_is_no_proof_either(remote):
    class Losing(GrpcHandler):
        async def SendMessage(self, request, context):
            await super().SendMessage(request, context)
            await context.abort(grpc.StatusCode.UNAVAILABLE, "upstream reset")

        async def ListTasks(self, request, context):
            await context.abort(grpc.StatusCode.UNIMPLEMENTED, "no")

    async with (
        remote.over_grpc(Losing) as origin,
        stack(RemoteAgent("billing", remote.url, origins=[origin])) as client,
    ):
        assert "outcome is unknown" in (await client.run("billing", "go")).error
    assert len(remote.messages) == 1


async def test_an_outage_that_shows_before_the_send_only_parks_the_task(remote, proxy, caller):
    list_nothing(remote)
    # The last is a server that fails when it is asked for a task that it does not have.
    proxy.blocked = {"card": [503], "GetTask": [503, 502, 504, 500]}
    assert (await caller.run("billing", "go")).answer == "Did: go"
    assert len(remote.messages) == 1 and not any(proxy.blocked.values())


async def test_a_resend_that_was_declared_safe_has_the_same_id(remote, proxy, caller):
    proxy.lost["SendMessage"] = [503]
    outcome = await caller.run("harmless", "go")
    assert outcome.answer == "Did: go" and "will be sent again" in str(await caller.events(outcome.task_id))
    first, second = remote.messages
    assert first.message_id == second.message_id


async def test_a_resend_does_not_follow_a_deploy_to_another_server(remote, proxy, host, client):
    proxy.lost["SendMessage"] = [503]

    async def then_go_down(method, forward):
        if method == "SendMessage":
            proxy.blocked["card"] = [503] * 100

    remote.intercept = then_go_down
    first = await host(RemoteAgent("billing", proxy.url, resend=True))
    task_id = await client.create("billing", "go")
    await until(client, task_id, "core/retry")
    first.drain()
    await first.wait()
    async with Remote().listening() as other:
        await host(RemoteAgent("billing", other.url, resend=True))
        await other.served["ListTasks"].wait()
        assert not other.messages


async def test_a_noeta_server_is_sent_a_lost_message_again_and_acts_once(web, server, host, client):
    calls = []
    await host(Agent("billing", ScriptedModel(lambda request: calls.append(request) or "Paid.")))
    async with MeshProxy(web.url).listening() as proxy:
        proxy.lost["SendMessage"] = [503, 504]
        async with stack(RemoteAgent("billing", f"{proxy.url}/a2a/billing", token=server.token)) as near:
            assert (await near.run("billing", "go")).answer == "Paid."
    assert (proxy.forwarded.count("SendMessage"), len(calls), len(await client.tasks())) == (3, 1, 1)


async def test_a_retry_sends_again_once_for_each_finding_that_nothing_happened(remote, proxy, caller):
    proxy.blocked["SendMessage"] = [503, 503]
    outcome = await caller.run("billing", "go")
    for _ in range(2):
        assert "outcome is unknown" in outcome.error and not remote.messages
        with pytest.raises(NoetaError, match="resolve"):
            await caller.retry(outcome.task_id)
        await caller.resolve(outcome.task_id, "deliver", happened=False)
        outcome = await retried(caller, outcome.task_id)
    assert (outcome.answer, len(remote.messages)) == ("Did: go", 1)


async def test_a_wave_sends_again_only_after_a_person_has_checked(remote, proxy, caller):
    proxy.blocked["SendMessage"] = [503]
    failed = await caller.run("month_end", "go")
    assert failed.status == "failed" and not remote.messages
    [child] = await caller.tasks(root_id=failed.task_id, unknown_outcomes=True)
    await caller.resolve(child.id, "deliver", happened=False)
    assert ((await retried(caller, failed.task_id)).answer, len(remote.messages)) == ("Did: go", 1)


async def test_a_retry_follows_a_task_that_has_shown_up_or_takes_the_persons_result(remote, proxy, caller):
    for finding, answer in [
        ({"happened": False}, "Did: go"),
        ({"happened": True}, "Did: go"),
        ({"happened": True, "result": "Paid by hand"}, "Paid by hand"),
    ]:
        list_nothing(remote)
        proxy.lost["SendMessage"] = [503]
        failed = await caller.run("billing", "go")
        remote.intercept = None
        await caller.resolve(failed.task_id, "deliver", **finding)
        assert (await retried(caller, failed.task_id)).answer == answer
    assert len(remote.messages) == 3


async def test_an_answer_that_did_not_arrive_is_sent_again_without_asking_again(remote, proxy, caller):
    async def ask_once(task, message):
        if len(remote.messages) == 1:
            return await task.requires_input(task.new_agent_message(text("Sure?")))
        return await echo(task, message)

    remote.work = ask_once
    task_id = await caller.create("billing", "go")
    [request] = await asked(caller, task_id)
    proxy.blocked["SendMessage"] = [503]
    await caller.answer(task_id, request.request_id, data=in_words("Yes"))
    assert "outcome is unknown" in (await caller.wait(task_id)).error
    await caller.resolve(task_id, "deliver", happened=False)
    assert (await retried(caller, task_id)).answer == "Did: Yes"
    assert len(remote.messages) == 2 and len(set(remote.task_ids)) == 1


@pytest.mark.parametrize(("happened", "starts"), [(True, 1), (False, 2)])
async def test_a_forgotten_task_starts_again_only_if_it_did_not_happen(remote, caller, happened, starts):
    async def work(task, message):
        await remote.served["GetTask"].wait()
        await echo(task, message)

    remote.work = work
    refuse(remote, "GetTask", -32001)
    failed = await caller.run("billing", "go")
    assert "outcome is unknown: the remote agent billing no longer" in failed.error
    remote.intercept = None
    await caller.resolve(failed.task_id, "result", happened=happened)
    assert (await retried(caller, failed.task_id)).answer == "Did: go"
    assert len({each.message_id for each in remote.messages}) == len(remote.messages) == starts
