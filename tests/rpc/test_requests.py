"""What the store accepts, how it normalises it, and what it refuses."""

import hashlib

import pytest

from noeta_client import v1 as pb
from noeta_client.contract.limits import BLOB_BYTES, ITEM_BYTES, MIB
from tests.support.servers.wire import RUNNER, collect, notice, refused, taken


def say(*blocks, **message):
    return {"message": {"content": blocks, **message}}


def signal(name, data_json):
    return {"body": {"external": {"name": name, "data_json": data_json}}}


def png(data):
    return {"image": {"media_type": "image/png", "data": data}}


async def download(wire, blob_id, **fields):
    responses = await collect(wire.blobs.GetBlob(pb.GetBlobRequest(blob_id=blob_id, **fields)))
    return b"".join(response.chunk for response in responses)


async def test_bad_creates_are_refused_and_leave_nothing(wire):
    for fields, reason, words in [
        ({"agent": ""}, "INVALID_REQUEST", "agent is required"),
        ({"agent": "nobody"}, "AGENT_NOT_FOUND", "desk"),
        ({"text": " \n"}, "INVALID_REQUEST", "empty"),
        ({"text": "x" * ITEM_BYTES}, "TOO_LARGE", "3 MiB"),
        ({"dedupe_key": "é" * 129}, "TOO_LARGE", "dedupe_key"),
        ({"queue": "a\0b"}, "INVALID_REQUEST", "queue"),
        ({"follow": 9}, "INVALID_REQUEST", "FOLLOW_OUTCOME"),
        ({"history_through": 3}, "INVALID_REQUEST", "history_from"),
        ({"history_from": "gone"}, "TASK_NOT_FOUND", "gone"),
        ({"say": say()}, "INVALID_REQUEST", "content"),
        ({"say": say({"text": "hi"}, role=pb.ROLE_SYSTEM)}, "INVALID_REQUEST", "role"),
        ({"say": say({"tool_result": {}})}, "INVALID_REQUEST", "only text, images and documents"),
        ({"say": say(png(b""))}, "INVALID_REQUEST", "blob_id"),
        ({"say": say({"image": {"media_type": "text/html", "data": b"x"}})}, "INVALID_REQUEST", "image/png"),
        ({"config": {"model": "gpt"}}, "INVALID_REQUEST", "openai:ID"),
        ({"config": {"model": "openai:http://localhost/v1"}}, "INVALID_REQUEST", "host"),
        ({"config": {"max_turns": 0}}, "INVALID_REQUEST", "max_turns"),
        ({"config": {"approval_timeout": float("nan")}}, "INVALID_REQUEST", "approval_timeout"),
        ({"config": {"extra_json": "[]"}}, "INVALID_REQUEST", "extra_json must be a JSON object"),
        ({"config": {"output_schema_json": "{"}}, "INVALID_REQUEST", "output_schema_json"),
    ]:
        with refused(reason, words):
            await wire.create(**fields)
    assert not (await wire.store.ListTasks(pb.ListTasksRequest())).tasks


async def test_bad_posts_are_refused_and_leave_nothing(wire):
    task_id = await wire.create()
    for fields, reason, words in [
        ({}, "INVALID_REQUEST", "Give text"),
        ({"text": "hi", "dedupe_key": "answer:1"}, "INVALID_REQUEST", "dedupe_key"),
        ({"body": {"timer": {"name": "t"}}}, "INVALID_REQUEST", "timer"),
        ({"body": {"child_ended": {}}}, "INVALID_REQUEST", "child_ended"),
        ({"body": {"cancel": {"reason": "x" * ITEM_BYTES}}}, "TOO_LARGE", "3 MiB"),
        ({"body": {"answer": {}}}, "INVALID_REQUEST", "request_id"),
        ({"body": {"answer": {"request_id": "r", "always": True}}}, "INVALID_REQUEST", "always"),
        ({"body": {"answer": {"request_id": "r", "decision": 1}}}, "REQUEST_NOT_FOUND", ""),
        (signal("", "1"), "INVALID_REQUEST", "name"),
        (signal("go", "{'a': 1}"), "INVALID_REQUEST", "data_json"),
        (signal("go", "[" * 129 + "]" * 129), "INVALID_REQUEST", "128"),
        (signal("config", '{"cwd": "/"}'), "INVALID_REQUEST", "cwd"),
        (signal("config", '{"' + "é" * 50_000 + '": 1}'), "INVALID_REQUEST", "cannot change"),
        (signal("config", '{"max_turns": "3"}'), "INVALID_REQUEST", "max_turns"),
        (signal("config", '{"model": "gpt"}'), "INVALID_REQUEST", "openai:ID"),
    ]:
        with refused(reason, words):
            await wire.post(task_id, **fields)
    assert (await wire.store.GetTask(pb.GetTaskRequest(task_id=task_id))).task.unread == 0


async def test_bad_reads_are_refused(wire):
    with refused("TASK_NOT_FOUND", "gone"):
        await wire.store.GetTask(pb.GetTaskRequest(task_id="gone"))
    with refused("TASK_NOT_FOUND"):
        await wire.events("gone")
    for follow in (pb.FOLLOW_UNSPECIFIED, pb.FOLLOW_OUTCOME, pb.FOLLOW_EVENTS):
        with refused("TASK_NOT_FOUND"):
            await collect(wire.store.Watch(pb.WatchRequest(task_id="gone", follow=follow)))
    with refused("INVALID_REQUEST", "after_seq"):
        await wire.events(await wire.create(), after_seq=2**64 - 1)
    with refused("INVALID_REQUEST", "page_token"):
        await wire.store.ListTasks(pb.ListTasksRequest(page_token="nonsense"))
    with refused("BLOB_NOT_FOUND"):
        await download(wire, "0" * 64)


async def test_plain_text_and_a_claimed_origin_both_become_a_persons_message(wire):
    task_id = await wire.create(text="hi")
    await wire.post(task_id, body={"message": say({"text": "hi"}, origin=pb.ORIGIN_SYSTEM)})
    expected = pb.Say(**say({"text": "hi"}, role=pb.ROLE_USER, origin=pb.ORIGIN_HUMAN), when="WHEN_NEXT_TURN")
    assert [item.body.message for item in (await wire.claim()).unread.items] == [expected, expected]


async def test_nul_large_integers_and_key_order_survive_and_half_a_pair_is_replaced(wire):
    exact = '{"id": 9007199254740993, "n": 3, "a": "\\u0000"}'
    task_id = await wire.create(text="a\0b", config={"extra_json": exact})
    await wire.post(task_id, **signal("exact", exact))
    await wire.post(task_id, **signal("half", '{"z":"\\ud83d","id":9007199254740993}'))
    task = await wire.claim()
    await wire.append(task, taken(task))
    created, took = [recorded.event for recorded in await wire.events(task_id)]
    message, kept, repaired = [item.body for item in took.input_taken.items]
    assert message.message.message.content[0].text == "a\0b"
    assert created.task_created.config.extra_json == kept.external.data_json == exact
    assert repaired.external.data_json == '{"z":"\ufffd","id":9007199254740993}'


async def test_only_the_images_that_do_not_fit_become_blobs(wire):
    large = b"L" * (5 * MIB)
    request = {"say": say(png(b"small"), png(large), {"text": "look"}), "dedupe_key": "k"}
    assert await wire.create(**request) == await wire.create(**request)
    small, moved, _ = (await wire.claim()).unread.items[0].body.message.message.content
    assert (small.image.data, moved.image.data) == (b"small", b"")
    assert await download(wire, moved.image.blob_id) == large


async def test_a_13_mb_blob_is_read_whole_or_in_part_with_default_limits(wire):
    data = bytes(range(256)) * 51_000
    chunks = [pb.PutBlobRequest(chunk=data[at : at + MIB]) for at in range(0, len(data), MIB)]
    stored = await wire.blobs.PutBlob(iter(chunks))
    assert (stored.blob_id, stored.size) == (hashlib.sha256(data).hexdigest(), len(data))
    assert await download(wire, stored.blob_id) == data
    assert await download(wire, stored.blob_id, offset=7, length=MIB + 1) == data[7 : MIB + 8]
    assert await download(wire, stored.blob_id, offset=len(data) + 1) == b""


async def test_a_blob_past_the_limit_is_refused(wire):
    upload = wire.blobs.PutBlob()
    await upload.write(pb.PutBlobRequest(chunk=bytes(BLOB_BYTES + 1)))
    with refused("TOO_LARGE", "64 MiB"):
        await upload


async def test_a_snapshot_comes_back_only_for_its_version(wire):
    task = await wire.claim_new(text="hi")
    lease = pb.Lease(task_id=task.task_id, epoch=task.epoch)
    first = pb.PutSnapshotRequest(lease=lease, version="v1", seq=1, chunk=b"a" * 3 * MIB)
    await wire.claims.PutSnapshot(iter([first, pb.PutSnapshotRequest(chunk=b"b" * 2 * MIB)]))
    parts = await collect(wire.claims.GetSnapshot(pb.GetSnapshotRequest(task_id=task.task_id, version="v1")))
    assert (parts[0].seq, b"".join(part.chunk for part in parts)) == (1, b"a" * 3 * MIB + b"b" * 2 * MIB)
    assert not await collect(
        wire.claims.GetSnapshot(pb.GetSnapshotRequest(task_id=task.task_id, version="v2"))
    )


async def test_ten_1_mb_events_are_appended_at_once_and_read_with_default_limits(wire):
    task = await wire.claim_new(text="hi")
    events = [notice(str(n) * MIB) for n in range(10)]
    await wire.append(task, *events)
    assert [recorded.event for recorded in await wire.events(task.task_id, after_seq=1)] == events
    assert [r.seq for r in await wire.events(task.task_id, after_seq=2, through_seq=9)] == [*range(3, 10)]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ({"intent": [notice("x" * 4 * MIB)]}, pb.ERROR_REASON_TOO_LARGE),
        (
            {"children": [{"task_id": "c", "agent": "desk", "config": {"extra_json": "{"}}]},
            pb.ERROR_REASON_INVALID_REQUEST,
        ),
        ({"posts": [{"task_id": "t"}]}, pb.ERROR_REASON_INVALID_REQUEST),
    ],
)
async def test_a_bad_entry_fails_alone(wire, bad, reason):
    tasks = [await wire.claim_new(text="hi") for _ in range(3)]
    entries = [wire.entry(task, notice("ok"), **(bad if task is tasks[1] else {})) for task in tasks]
    results = (await wire.claims.Append(pb.AppendRequest(entries=entries))).results
    assert [result.failure.reason for result in results] == [0, reason, 0]
    assert [len(await wire.events(task.task_id)) for task in tasks] == [2, 1, 2]


async def test_lists_are_paged_and_name_the_runner(wire):
    created = [await wire.create() for _ in range(3)]
    first = await wire.store.ListTasks(pb.ListTasksRequest(page_size=2))
    rest = await wire.store.ListTasks(pb.ListTasksRequest(page_token=first.next_page_token))
    assert [task.id for task in [*first.tasks, *rest.tasks]] == created[::-1]
    assert not (await wire.store.ListPending(pb.ListPendingRequest())).requests
    assert [a.name for a in (await wire.store.ListAgents(pb.ListAgentsRequest())).agents] == ["desk"]
    [runner] = (await wire.admin.ListRunners(pb.ListRunnersRequest())).runners
    assert runner.registration.runner == RUNNER
