"""Tokens, roles and namespaces, as their users meet them."""

import asyncio
from contextlib import AsyncExitStack

import grpc
import pytest

from noeta_client import Client
from noeta_client import v1 as pb
from noeta_client.errors import BadToken, Forbidden, InvalidRequest, Unavailable
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.rpc.access.keyring import Keyring, digest_of, new_secret
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.store import Caller
from tests.support.servers.wire import RUNNER, Wire, refused
from tests.support.waiting import Payments, asked, until_taken


@pytest.fixture
async def bearer(server, client):
    """`await bearer(name, role, namespace)` gives a client with a new token, and its secret."""
    async with AsyncExitStack() as stack:

        async def make(name, role, namespace="acme"):
            secret = (await client.create_token(name, role, namespace=namespace)).secret
            made = await stack.enter_async_context(Client(server.address, token=secret))
            return made, secret

        yield make


@pytest.fixture
async def channel(server):
    async with grpc.aio.insecure_channel(server.address) as opened:
        yield opened


async def test_a_tenant_runs_on_its_own_runner_and_the_log_names_who_approved(bearer, host, client):
    (alice, _), (_, secret) = await bearer("alice", "client"), await bearer("pool", "runner")
    ours, theirs = Payments(), Payments()
    await host(Agent("desk", ScriptedModel([call("pay", amount=1), "theirs"]), tools=[theirs.tool]))
    await host(Agent("desk", ScriptedModel([call("pay", amount=5), "ours"]), tools=[ours.tool]), token=secret)
    task_id = await alice.create("desk", "Pay")
    [request] = await asked(alice, task_id)
    assert await client.pending() == [] and await client.tasks() == []
    await alice.answer(task_id, request.request_id, decision="allow")
    assert (await until_taken(alice, task_id, "answer")).by == "alice"
    assert (await alice.wait(task_id)).answer == "ours"
    assert (ours.made, theirs.made) == ([5], [])


async def test_a_runner_may_not_answer_for_a_task(bearer, channel):
    (alice, _), (_, secret) = await bearer("alice", "client"), await bearer("pool", "runner")
    runner = Wire(channel, secret)
    await runner.register()
    task_id = await alice.create("desk", "Pay")
    allow = {"answer": {"request_id": "r", "decision": pb.DECISION_ALLOW}}
    for body in (allow, {"cancel": {}}, {"external": {"name": "config", "data_json": "{}"}}):
        with refused("FORBIDDEN"):
            await runner.post(task_id, body=body)
    task = await runner.claim()
    for body in (allow, {"budget_set": {"budget": {"tokens": 9}}}):
        entry = runner.entry(task, posts=[{"task_id": task_id, "body": body}])
        [result] = (await runner.claims.Append(pb.AppendRequest(entries=[entry]))).results
        assert result.failure.reason == pb.ERROR_REASON_FORBIDDEN


async def test_live_text_stays_in_its_namespace(server, bearer, channel):
    ours, theirs = Wire(channel, server.token), Wire(channel, (await bearer("pool", "runner"))[1])
    await ours.register()
    task_id = await ours.create(text="Hi")
    watch = ours.store.Watch(pb.WatchRequest(task_id=task_id, follow=pb.FOLLOW_EVENTS, live_text=True))
    await watch.read()
    for wire, text in ((theirs, "theirs"), (ours, "ours")):
        await wire.claims.Publish(pb.PublishRequest(texts=[pb.LiveText(task_id=task_id, seq=1, text=text)]))
    while "ours" not in (seen := str(await watch.read())):
        assert "theirs" not in seen
    assert "theirs" not in seen
    watch.cancel()


async def test_an_admin_manages_only_its_namespace_and_the_root_token_all(bearer, client, monkeypatch):
    monkeypatch.setattr("noeta_client.operations.reads.LARGEST_PAGE", 2)
    boss, _ = await bearer("boss", "admin")
    await bearer("app", "client", "zeta")
    await boss.create_token("app", "read")
    for refused_call in (
        boss.create_token("spy", "admin", namespace="zeta"),
        boss.tokens(namespace="zeta"),
        boss.revoke_token("app", namespace="zeta"),
    ):
        with pytest.raises(Forbidden, match="only the namespace acme"):
            await refused_call
    assert [(t.name, t.created_by) for t in await boss.tokens()] == [("app", "boss"), ("boss", "admin")]
    assert [t.namespace for t in await client.tokens()] == ["acme", "acme", "zeta"]
    assert [await boss.revoke_token("app"), await boss.revoke_token("app")] == [True, False]
    assert await boss.revoke_token("boss")
    assert [t.namespace for t in await client.tokens()] == ["zeta"]


async def test_bad_tokens_are_not_made(client):
    await client.create_token("taken", "read")
    for name, role, namespace, words in [
        ("taken", "read", None, "already has a token"),
        ("Deadline", "client", "acme", "reserved"),
        ("admin", "client", None, "reserved"),
        ("schedule:nightly", "client", None, "name must be"),
        ("", "client", None, "name must be"),
        ("app", "owner", None, "role"),
        ("app", "read", "Two Words", "namespace must be"),
    ]:
        with pytest.raises(InvalidRequest, match=words):
            await client.create_token(name, role, namespace=namespace)
    assert len(await client.tokens()) == 1


async def test_a_resent_creation_replaces_the_lost_secret_and_neither_is_stored(server, channel, home):
    request = pb.CreateTokenRequest(name="app", role=pb.TOKEN_ROLE_READ, request_id="once")
    lost, kept = [(await Wire(channel, server.token).admin.CreateToken(request)).secret for _ in range(2)]
    await Wire(channel, kept).store.ListTasks(pb.ListTasksRequest())
    with refused("BAD_TOKEN"):
        await Wire(channel, lost).store.ListTasks(pb.ListTasksRequest())
    stored = b"".join(path.read_bytes() for path in home.glob("noeta.db*"))
    assert digest_of(kept) in stored and kept.encode() not in stored


async def test_replicas_take_a_new_token_at_once_and_end_its_calls_when_it_is_revoked(home, postgres_url):
    settings = StoreSettings(home=home, listen="127.0.0.1:0", db_url=postgres_url)
    async with (
        serve_store(settings) as one,
        serve_store(settings) as two,
        Client(one.address, token=one.token) as root,
        grpc.aio.insecure_channel(one.address) as near,
        grpc.aio.insecure_channel(two.address) as far,
    ):
        secret = (await root.create_token("boss", "admin", namespace="acme")).secret
        assert [token.name for token in await root.tokens()] == ["boss"]
        wires = Wire(far, secret), Wire(near, secret)
        await wires[0].register()
        poll = wires[0].claims.Claim(pb.ClaimRequest(runner=RUNNER, number=1, max_tasks=1, wait_seconds=20))
        request = pb.WatchRequest(
            task_id=await wires[0].create(text="Hi", queue="idle"), follow=pb.FOLLOW_EVENTS, live_text=True
        )
        watches = [wire.store.Watch(request) for wire in wires]
        for watch in watches:
            await watch.read()
        await root.revoke_token("boss", namespace="acme")
        for ending in (poll, *map(drain, watches), wires[1].register()):
            with refused("BAD_TOKEN", "revoked"):
                await ending
        with refused("BAD_TOKEN"):
            await wires[0].register()


async def drain(stream):
    while await stream.read() is not grpc.aio.EOF:
        pass


async def test_a_crowd_of_unknown_tokens_costs_one_query_and_known_ones_outlast_an_outage():
    good, queries, down = new_secret(), [], False

    async def find(digests):
        if down:
            raise Unavailable("The database is down")
        queries.append(digests)
        return {digest_of(good): Caller("app", "default")}

    async with Keyring("root", find) as keyring:
        crowd = [keyring.bearer(secret) for secret in (good, *(new_secret() for _ in range(500)))]
        first, *others = await asyncio.gather(*crowd, return_exceptions=True)
        assert {type(other) for other in others} == {BadToken}
        # Any other query is the periodic recheck of the token that is now known.
        assert [len(each) for each in queries if each != [digest_of(good)]] == [501]
        down = True
        assert await keyring.bearer(good) is first
        with pytest.raises(Unavailable):
            await keyring.bearer(new_secret())
