"""Walks the descriptors, so that an RPC is checked from the day it is added."""

import asyncio
import importlib
import pkgutil

import grpc
import pytest
from google.protobuf import message_factory
from grpc import StatusCode

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.rpc.access import roles
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.startup import StartupError
from tests.support.servers.wire import RUNNER, collect, notice

METHODS = [
    method
    for module in pkgutil.iter_modules(pb.__path__)
    if module.name.endswith("_pb2")
    for service in importlib.import_module(
        f"{pb.__name__}.{module.name}"
    ).DESCRIPTOR.services_by_name.values()
    for method in service.methods
]
# Runners serve the first, and people's own programs the second.
ELSEWHERE = ("RunnerService", "ToolService")
OF_THE_STORE = [method for method in METHODS if method.containing_service.name not in ELSEWHERE]
ROOT_ONLY = {"Backup"}
SECRET = "confidential"


def may_call(role, method):
    service, name = method.containing_service.name, method.name
    if service == "AdminService":
        return role == "admin" and name not in ROOT_ONLY
    if service == "ClaimService":
        return role in ("runner", "admin")
    if service == "SessionService":
        return name == "GetCaller" or (name != "SignIn" and role != "runner")
    if role == "runner":
        return name in ("Events", "PutBlob", "GetBlob")
    return role != "read" or name.startswith(("Get", "List", "Watch", "Events", "Explain", "SumUsage"))


def request_for(method, **fields):
    """The method's request, with those of the fields that it has."""
    known = {name: value for name, value in fields.items() if name in method.input_type.fields_by_name}
    return message_factory.GetMessageClass(method.input_type)(**known)


async def attempt(channel, method, token, request):
    """The status and what was sent back. On the wire, a call of any shape can be one request."""
    metadata = [("authorization", f"Bearer {token}")] if token else []
    path = f"/{method.containing_service.full_name}/{method.name}"
    # As a stream of requests, a refusal that overtook the write would be reported as INTERNAL.
    call = channel.unary_stream(path)(request.SerializeToString(), metadata=metadata)
    try:
        endless = method.name.startswith("Watch")
        return StatusCode.OK, await call.read() if endless else b"".join(await collect(call))
    except grpc.aio.AioRpcError as error:
        return error.code(), error.details().encode()
    finally:
        call.cancel()


async def test_no_rpc_takes_a_missing_unknown_or_revoked_token(wire, client):
    revoked = (await client.create_token("gone", "admin")).secret
    await client.revoke_token("gone")
    for token in (None, "wrong", revoked):
        results = await asyncio.gather(
            *(attempt(wire.channel, m, token, request_for(m)) for m in OF_THE_STORE)
        )
        for method, (code, _) in zip(OF_THE_STORE, results, strict=True):
            assert code == StatusCode.UNAUTHENTICATED, method.full_name


@pytest.mark.parametrize("role", ["read", "client", "runner", "admin"])
async def test_each_role_reaches_its_rpcs_and_no_others(wire, client, role):
    token = (await client.create_token("someone", role)).secret
    for method in OF_THE_STORE:
        request = request_for(method, body={"external": {"name": "wake"}})
        code, _ = await attempt(wire.channel, method, token, request)
        assert code not in (StatusCode.UNAUTHENTICATED, StatusCode.UNIMPLEMENTED, StatusCode.INTERNAL)
        assert (code != StatusCode.PERMISSION_DENIED) == may_call(role, method), method.full_name


async def test_a_runner_serves_only_the_bearer_of_its_own_token(client, host):
    own, other = [(await client.create_token(name, "runner")).secret for name in ("own", "other")]
    await host(Agent("desk", ScriptedModel([])), token=own)
    [runner] = await client.runners()
    async with grpc.aio.insecure_channel(runner.registration.address) as channel:
        for method in METHODS:
            if method.containing_service.name == "RunnerService":
                codes = [
                    (await attempt(channel, method, t, request_for(method)))[0] for t in (None, other, own)
                ]
                assert codes == [StatusCode.UNAUTHENTICATED, StatusCode.UNAUTHENTICATED, StatusCode.OK]


async def test_a_store_does_not_start_with_an_rpc_that_has_no_role(home, monkeypatch):
    monkeypatch.delitem(roles._RULES, "AdminService.Verify")
    with pytest.raises(StartupError, match="Verify, which has no role"):
        async with serve_store(StoreSettings(home=home, listen="127.0.0.1:0")):
            pass


async def fill_namespace(wire, client):
    """Something confidential of each kind. Returns the request fields that name it all."""
    agents = [pb.AgentInfo(name="desk"), pb.AgentInfo(name=f"{SECRET}-agent")]
    await wire.claims.Register(pb.RegisterRequest(runner=RUNNER, agents=agents, queues=["default"]))
    task = await wire.claim_new(text=SECRET)
    await wire.append(task, notice(SECRET), keep_claim=True)
    lease = pb.Lease(task_id=task.task_id, epoch=task.epoch)
    await wire.claims.PutSnapshot(
        iter([pb.PutSnapshotRequest(lease=lease, version="1", seq=1, chunk=SECRET.encode())])
    )
    await wire.create(text=SECRET)
    await client.put_schedule("nightly", "0 0 1 1 *", "desk", SECRET)
    await client.create_token("nightly", "read")
    await client.create_token(SECRET, "read")
    return {
        **dict.fromkeys(["task_id", "history_from"], task.task_id),
        "blob_id": await client.put_blob(SECRET.encode()),
        "name": "nightly",
        "runner": RUNNER,
        "lease": lease,
        "leases": [lease],
        "entries": [wire.entry(task, notice("overwritten"))],
    }


async def everything(wire, client):
    tasks = await client.tasks()
    return [
        tasks,
        [await client.events(task.id) for task in tasks],
        await client.schedules(),
        await client.tokens(namespace="default"),
        [(runner.registration, runner.claims) for runner in await client.runners()],
        [
            await collect(wire.claims.GetSnapshot(pb.GetSnapshotRequest(task_id=t.id, version="1")))
            for t in tasks
        ],
    ]


async def test_another_namespace_can_neither_see_nor_change_anything(wire, client):
    token = (await client.create_token("neighbour", "admin", namespace="other")).secret
    fields = await fill_namespace(wire, client)
    before = await everything(wire, client)
    # The same runner and agent exist next door, so that calls get as far as they can.
    await type(wire)(wire.channel, token).register()
    fields |= {
        "agent": "desk",
        "call_id": "call_1",
        "version": "1",
        "number": 9,
        "max_tasks": 9,
        "seq": 2,
        "chunk": b"overwritten",
    }
    fields |= {"text": "overwritten", "cron": "1 1 1 1 *", "budget": {"tokens": 1}, "repair": True}
    codes = {}
    for method in OF_THE_STORE:
        for changes in ({"namespace": "default"}, {"task_id": ""}, {}):
            request = request_for(method, **fields | changes)
            if method.name == "Register":
                request.queues.append("default")
            codes[method.name], response = await attempt(wire.channel, method, token, request)
            assert SECRET.encode() not in response, method.full_name
    assert await everything(wire, client) == before
    named = (
        "Create",
        "Fork",
        "Retry",
        "Resolve",
        "Post",
        "Events",
        "Watch",
        "GetTask",
        "SetBudget",
        "GetUsage",
        "GetBlob",
        "Verify",
    )
    assert {name: codes[name] for name in named} == dict.fromkeys(named, StatusCode.NOT_FOUND)
