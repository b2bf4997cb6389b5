"""Many creates in one call, through generated stubs and through the client."""

import asyncio
import sys
from collections import Counter

import pytest

from noeta_client import AgentNotFound, Client
from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract.limits import BATCH_CREATES, MIB
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.rpc.services import store_service
from noeta_server.rpc.services.store_service import StoreService
from noeta_server.rpc.streaming import streams
from noeta_server.transport.admission import Limits
from tests.support.servers.wire import collect, refused

ECHO = Agent("echo", ScriptedModel(lambda request: text_of(request.messages[0].content)))


def batch(wire, *creates):
    requests = [pb.CreateRequest(**{"agent": "desk"} | fields) for fields in creates]
    return wire.store.CreateBatch(pb.CreateBatchRequest(creates=requests))


async def by_index(call):
    found = {}
    for response in await collect(call):
        for update in response.updates:
            found.setdefault(update.index, []).append(update)
    return [found[index] for index in range(len(found))]


@pytest.fixture
def batch_sizes(monkeypatch):
    sizes, serve = [], StoreService.CreateBatch

    def counted(self, request, caller):
        sizes.append(len(request.creates))
        return serve(self, request, caller)

    monkeypatch.setattr(StoreService, "CreateBatch", counted)
    return sizes


async def test_each_create_succeeds_or_fails_by_itself(wire):
    keyed = {"dedupe_key": "k", "text": "One"}
    creates = keyed, {"agent": "nobody"}, {"text": " "}, keyed, keyed | {"text": "Two"}, {}
    updates = [only for (only,) in await by_index(batch(wire, *creates))]

    assert [
        pb.ErrorReason.Name(update.failure.reason).removeprefix("ERROR_REASON_") for update in updates
    ] == [
        "UNSPECIFIED",
        "AGENT_NOT_FOUND",
        "INVALID_REQUEST",
        "UNSPECIFIED",
        "DEDUPE_CONFLICT",
        "UNSPECIFIED",
    ]
    first, repeat = updates[0].response.accepted, updates[3].response.accepted
    assert (repeat.task_id, first.repeat, repeat.repeat) == (first.task_id, False, True)
    assert len((await wire.store.ListTasks(pb.ListTasksRequest())).tasks) == 2


async def test_large_outcomes_that_come_together_fit_default_limits(wire):
    call = batch(wire, *[{"text": "Go", "follow": pb.FOLLOW_OUTCOME}] * 3)
    ended = pb.Event(task_ended=pb.TaskEnded(status=pb.TASK_STATUS_FAILED, error="x" * (3 * MIB - 100)))
    entries = [wire.entry(await wire.claim(), intent=[ended]) for _ in range(3)]
    await wire.claims.Append(pb.AppendRequest(entries=entries))

    for accepted, outcome in await by_index(call):
        assert outcome.response.outcome.task_id == accepted.response.accepted.task_id
        assert outcome.response.outcome.error == ended.task_ended.error


async def test_an_idle_batch_has_heartbeats(wire, monkeypatch):
    monkeypatch.setattr(streams, "HEARTBEAT_S", 0.01)
    call = batch(wire, {"text": "Go", "follow": pb.FOLLOW_OUTCOME})
    assert [len((await call.read()).updates) for _ in range(3)] == [1, 0, 0]


async def test_a_batch_past_its_limits_makes_nothing(wire):
    with refused("TOO_LARGE", "1,000"):
        await collect(batch(wire, *[{}] * (BATCH_CREATES + 1)))
    with refused("INVALID_REQUEST", "cannot follow events"):
        await collect(batch(wire, {}, {"follow": pb.FOLLOW_EVENTS}))
    assert not (await wire.store.ListTasks(pb.ListTasksRequest())).tasks
    assert len(await by_index(batch(wire, *[{}] * BATCH_CREATES))) == BATCH_CREATES


async def test_calls_that_begin_together_share_batches_and_keep_their_own_results(batch_sizes, client, host):
    await host(ECHO)
    assert (await client.run("echo", "alone")).answer == "alone"
    assert not batch_sizes

    runs = [client.run("echo", str(number)) for number in range(120)]
    *outcomes, made, failure = await asyncio.gather(
        *runs, client.create("echo"), client.run("nobody", "Go"), return_exceptions=True
    )
    assert [outcome.answer for outcome in outcomes] == [str(number) for number in range(120)]
    assert isinstance(failure, AgentNotFound)
    assert (await client.get(made)).status == pb.TASK_STATUS_WAITING
    assert Counter(batch_sizes) == {100: 1, 22: 1}


@pytest.mark.parametrize("store_settings", [{"limits": Limits(writes=2)}])
async def test_a_refused_batch_is_sent_one_by_one(client, host):
    await host(ECHO)
    made = await asyncio.gather(*(client.create("echo") for _ in range(5)))
    assert sorted(task.id for task in await client.tasks()) == sorted(made)


async def test_giving_up_on_one_call_leaves_the_rest_of_its_batch(wire, client):
    runs = [asyncio.create_task(client.run("desk", text)) for text in ("Stay", "Leave")]
    claimed = [await wire.claim() for _ in runs]
    runs[1].cancel()
    for task in claimed:
        await wire.finish(task, "Done")
    assert (await runs[0]).answer == "Done"
    assert runs[1].cancelled()


async def test_closing_the_client_cancels_every_call_of_a_batch(wire, server):
    async with Client(server.address, token=server.token) as client:
        runs = [asyncio.create_task(client.run("desk", "Go")) for _ in range(2)]
        await wire.claim()
    await asyncio.wait(runs)
    assert [run.cancelled() for run in runs] == [True, True]


async def test_a_batch_is_not_kept_open_for_a_call_that_was_given_up(wire, client, monkeypatch):
    closed, merged = asyncio.Event(), store_service.merged

    async def watched(creates):
        try:
            async for response in merged(creates):
                yield response
        finally:
            closed.set()

    monkeypatch.setattr(store_service, "merged", watched)
    stays, leaves = (asyncio.create_task(client.run("desk", text)) for text in ("Stay", "Leave"))
    first = await wire.claim()
    leaves.cancel()
    await wire.finish(first, "Done")
    assert (await stays).answer == "Done"
    await asyncio.wait_for(closed.wait(), 10)


async def test_a_fault_in_one_create_fails_only_that_one(wire, monkeypatch, caplog):
    prepare = store_service.prepare_create

    def faulty(request):
        if request.dedupe_key:
            raise KeyError("a secret")
        return prepare(request)

    monkeypatch.setattr(store_service, "prepare_create", faulty)
    [made], [failed] = await by_index(batch(wire, {}, {"dedupe_key": "k"}))
    assert made.response.accepted.task_id
    assert failed.failure.reason == pb.ERROR_REASON_INTERNAL
    assert "a secret" in caplog.text and "a secret" not in failed.failure.message


@pytest.mark.parametrize("store_settings", [{"limits": Limits(streams=1)}])
async def test_a_failed_create_does_not_free_the_stream_of_another(wire):
    following = {"text": "Go", "follow": pb.FOLLOW_OUTCOME}
    call = batch(wire, {"text": " "}, following)
    assert (await call.read()).updates[0].HasField("failure")
    with refused("OVERLOADED", "open streams"):
        await batch(wire, following).read()


async def test_a_batch_that_could_never_be_admitted_is_too_large(wire):
    with refused("TOO_LARGE", "1,000"):
        await collect(batch(wire, *[{}] * (Limits().writes + 1)))


@pytest.mark.skipif(sys.version_info < (3, 12), reason="eager tasks came with Python 3.12")
async def test_a_create_works_on_a_loop_with_eager_tasks(wire, client):
    loop = asyncio.get_running_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    try:
        assert await asyncio.wait_for(client.create("desk"), 10)
    finally:
        loop.set_task_factory(None)
