"""Each limit from both sides, against a store and a runner whose memory is capped.

Requests go through bare stubs where the Python client would refuse them before the store could.
"""

import asyncio
import hashlib
from pathlib import Path

import grpc
import psutil
import pytest

from noeta_client import Client
from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract import sizes
from noeta_client.contract.limits import (
    BLOB_BYTES,
    ITEM_BYTES,
    JSON_DEPTH,
    MIB,
    NAME_BYTES,
    RESULT_CHARS,
    UNREAD_ITEMS,
    WAVE_TASKS,
)
from tests.support.agents import results
from tests.support.servers.processes import open_cluster
from tests.support.servers.wire import Wire, collect, refused

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(
        not hasattr(psutil, "RLIMIT_DATA"), reason="this system cannot cap a process's memory"
    ),
]

# The store peaks near 700 MiB here, and the runner near 500 MiB.
MEMORY_CAP = 1024 * MIB
# More than the fields around a text take.
FRAMING = 32
LISTER = pb.RunnerIdentity(id="lister", incarnation=1)


@pytest.fixture(scope="module")
def capped(tmp_path_factory):
    with open_cluster(tmp_path_factory.mktemp("limits")) as cluster:
        processes = [cluster.store(), cluster.runner(Path(__file__).with_name("app.py"))]
        for process in processes:
            psutil.Process(process.popen.pid).rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        yield cluster
        assert [process.popen.poll() for process in processes] == [None, None]


@pytest.fixture
async def client(capped):
    async with Client(capped.address, token=capped.token) as connected:
        yield connected


@pytest.fixture
async def wire(capped):
    """With gRPC's default settings, which refuse a response over 4 MiB."""
    async with grpc.aio.insecure_channel(capped.address) as channel:
        yield Wire(channel, capped.token)


@pytest.fixture
async def task(client, wire):
    """A conversation that must still work, verify and be readable by a stock client after the test."""
    task_id = await client.create("sizer", "hi")
    await client.wait(task_id)
    yield task_id
    assert (await turn(client, task_id, "again")).answer == "5"
    assert await wire.events(task_id) == await client.events(task_id)
    assert [problem async for step in client.verify(task_id) for problem in step.problems] == []


async def turn(client, task_id, text, **options):
    await client.send(task_id, text, **options)
    return await client.wait(task_id)


def message(size):
    say = pb.Say(message=text_message("x" * (size - FRAMING), pb.ORIGIN_HUMAN), when=pb.WHEN_NEXT_TURN)
    say.message.content[0].text += "x" * (size - say.ByteSize())
    return pb.InboxBody(message=say)


def signal(data_json="", name="n"):
    return pb.InboxBody(external=pb.External(name=name, data_json=data_json))


def nested(depth):
    return "[" * depth + "]" * depth


def quoted(size):
    return f'"{"x" * size}"'


EDGES = {
    "message": (lambda past: {"body": message(ITEM_BYTES + past)}, "TOO_LARGE", "3 MiB"),
    "signal": (lambda past: {"body": signal(quoted(ITEM_BYTES - 15 + past))}, "TOO_LARGE", "3 MiB"),
    "nesting": (lambda past: {"body": signal(nested(JSON_DEPTH + past))}, "INVALID_REQUEST", "128"),
    "name": (lambda past: {"body": signal(name="n" * (NAME_BYTES + past))}, "TOO_LARGE", "256"),
    "key": (lambda past: {"text": "hi", "dedupe_key": "é" * 128 + "k" * past}, "TOO_LARGE", "256"),
}


@pytest.mark.parametrize("edge", EDGES)
async def test_a_post_is_taken_at_its_limit_and_refused_one_past_it(client, wire, task, edge):
    fields, reason, words = EDGES[edge]
    before = await client.events(task)
    with refused(reason, words):
        await wire.post(task, **fields(1))
    assert await client.events(task) == before
    assert (await wire.post(task, **fields(0))).inbox_seq == 2
    assert not (await turn(client, task, "next")).error
    items = {item.seq: item for each in await wire.events(task) for item in each.event.input_taken.items}
    assert items[2].body == fields(0).get("body", items[2].body)


async def test_the_largest_config_and_message_fit_one_task(client, wire):
    def config(past):
        return pb.TaskConfig(extra_json=f'{{"a":{quoted(ITEM_BYTES - 14 + past)}}}')

    with refused("TOO_LARGE", "config"):
        await wire.create(agent="sizer", config=config(2))
    task_id = await wire.create(agent="sizer", config=config(0), say=message(ITEM_BYTES).message)
    assert int((await client.wait(task_id)).answer) > ITEM_BYTES - FRAMING
    assert (await turn(client, task_id, "again")).answer == "5"
    assert (await wire.events(task_id))[0].event.task_created.config.extra_json == config(0).extra_json


async def test_a_cancel_with_the_longest_reason_ends_the_task(client, wire):
    task_id = await client.create("sizer", "hi")
    await client.wait(task_id)
    await wire.post(task_id, body=pb.InboxBody(cancel=pb.Cancel(reason="x" * (ITEM_BYTES - 10))))
    *_, last = await collect(wire.store.Watch(pb.WatchRequest(task_id=task_id)))
    assert (await client.get(task_id)).status == pb.TASK_STATUS_CANCELLED, last


async def test_a_reply_is_kept_up_to_the_size_of_an_event(client, wire, task):
    size = ITEM_BYTES - 2 * FRAMING
    assert len((await turn(client, task, f"say {size}")).answer) == size
    await collect(wire.store.Watch(pb.WatchRequest(task_id=task, follow=pb.FOLLOW_OUTCOME)))
    assert "3 MiB" in (await turn(client, task, f"say {ITEM_BYTES}")).error


async def test_the_largest_image_reaches_the_model(client, wire, task):
    data = b"\x89PNG".ljust(BLOB_BYTES)
    with refused("TOO_LARGE", "64 MiB"):
        await wire.blobs.PutBlob(pb.PutBlobRequest(chunk=chunk) for chunk in sizes.chunks(data + b"!"))
    outcome = await turn(client, task, "", images=[pb.Image(media_type="image/png", data=data)])
    assert outcome.answer == str(BLOB_BYTES)
    blob_id = hashlib.sha256(data).hexdigest()
    assert (
        b"".join(r.chunk for r in await collect(wire.blobs.GetBlob(pb.GetBlobRequest(blob_id=blob_id))))
        == data
    )


async def test_the_largest_request_is_read_and_a_larger_one_is_not(client, wire, task):
    def picture(size):
        image = pb.Image(media_type="image/png", data=bytes(size))
        return pb.InboxBody(message=pb.Say(message=pb.Message(content=[pb.Block(image=image)])))

    with pytest.raises(grpc.aio.AioRpcError) as raised:
        await wire.post(task, body=picture(65 * MIB))
    assert raised.value.code() == grpc.StatusCode.RESOURCE_EXHAUSTED
    with refused("TOO_LARGE", "64 MiB"):
        await wire.post(task, body=picture(65 * MIB - 200))
    await wire.post(task, body=picture(BLOB_BYTES))
    assert (await client.wait(task)).answer == str(BLOB_BYTES)


@pytest.mark.parametrize("size", [RESULT_CHARS, RESULT_CHARS + 1, BLOB_BYTES, BLOB_BYTES + 1])
async def test_a_tools_output_is_shown_then_stored_then_cut(client, task, size):
    shown = (await turn(client, task, f"produce {size}")).answer
    (finished,) = results(await client.events(task))
    assert shown.endswith("$") == (size <= RESULT_CHARS) == (not finished.result.blob_id)
    assert ("Only the first 64 MiB" in shown) == (size > BLOB_BYTES)
    if size > RESULT_CHARS:
        assert "read_result" in shown
        end = await client.get_blob(finished.result.blob_id, offset=min(size, BLOB_BYTES) - 2)
        assert end == (b"xx" if size > BLOB_BYTES else b"x$")


async def test_a_snapshot_is_kept_up_to_the_size_of_a_blob(wire):
    await wire.register()
    claimed = await wire.claim_new(text="hi")
    lease = pb.Lease(task_id=claimed.task_id, epoch=claimed.epoch)

    def upload(size):
        chunks = sizes.chunks(bytes(size))
        return wire.claims.PutSnapshot(
            pb.PutSnapshotRequest(lease=lease, version="1", seq=1, chunk=c) for c in chunks
        )

    await upload(BLOB_BYTES)
    with refused("TOO_LARGE", "64 MiB"):
        await upload(BLOB_BYTES + 1)
    kept = await collect(wire.claims.GetSnapshot(pb.GetSnapshotRequest(task_id=claimed.task_id, version="1")))
    assert sum(len(response.chunk) for response in kept) == BLOB_BYTES


async def in_batches(count, call):
    for start in range(0, count, 100):
        await asyncio.gather(*(call() for _ in range(min(100, count - start))))


@pytest.mark.timeout(300)
async def test_a_full_inbox_is_read_once_a_runner_comes(capped, client, wire):
    task_id = await client.create("sizer", queue="later")
    await in_batches(UNREAD_ITEMS - 1, lambda: wire.post(task_id, body=signal()))
    await client.send(task_id, "last")
    with refused("INBOX_FULL"):
        await wire.post(task_id, text="one more")
    runner = capped.runner(Path(__file__).with_name("app.py"), "--queue", "later")
    psutil.Process(runner.popen.pid).rlimit(psutil.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    assert (await client.wait(task_id)).answer == "4"
    assert (await turn(client, task_id, "again")).answer == "5"
    assert sum(len(each.event.input_taken.items) for each in await wire.events(task_id)) == UNREAD_ITEMS + 1


async def test_a_list_is_paged_past_a_thousand(wire):
    await wire.claims.Register(
        pb.RegisterRequest(runner=LISTER, agents=[pb.AgentInfo(name="listed", version="1")], queues=["idle"])
    )
    await in_batches(1001, lambda: wire.create(agent="listed", queue="idle"))
    for asked, given in [(0, 100), (1000, 1000), (1001, 1000)]:
        page = await wire.store.ListTasks(pb.ListTasksRequest(agent="listed", page_size=asked))
        assert len(page.tasks) == given
    rest = await wire.store.ListTasks(pb.ListTasksRequest(agent="listed", page_token=page.next_page_token))
    assert (len(rest.tasks), rest.next_page_token) == (1, "")


async def test_a_wave_that_is_too_wide_fails_and_starts_nothing(client):
    assert (await client.run("wide", "2")).answer == "2"
    before = await client.tasks(agent="sizer")
    outcome = await client.run("wide", str(WAVE_TASKS + 1))
    assert outcome.status == "failed" and "100,000" in outcome.error
    assert len(await client.tasks(agent="sizer")) == len(before)
