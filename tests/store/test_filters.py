"""Labels, and finding tasks by label, word and time."""

import asyncio
import itertools
import json

import pytest
from sqlalchemy import text as sql

from noeta_client import v1 as pb
from noeta_client.errors import DedupeConflict, TooLarge
from noeta_server.store import Caller
from noeta_server.store.queries import bulk, indexer, matching
from tests.support import archives
from tests.support.stores import CALLED, ME, User, Worker, child, ended, replied, turn_over

ON_BOTH = pytest.mark.parametrize(
    "db_url", ["sqlite", pytest.param("postgres", marks=pytest.mark.long)], indirect=True
)


async def found(store, caller=ME, **where):
    ids, request = [], pb.ListTasksRequest(**where)
    while True:
        page = await store.list_tasks(caller, request)
        ids += [task.id for task in page.tasks]
        request.page_token = page.next_page_token
        if not request.page_token:
            return ids


async def execute(store, statement):
    def run(batch):
        result = batch.db.execute(sql(statement))
        return result.scalar() if result.returns_rows else None

    return await store._writer.submit(run)


@ON_BOTH
async def test_children_forks_and_successors_inherit_labels(store, user, worker):
    labels = {"customer": "c41", "plan": "pro"}
    first = await user.create(labels=labels, dedupe_key="k")
    with pytest.raises(DedupeConflict):
        await user.create(labels={"customer": "c42"}, dedupe_key="k")
    held = await worker.one()
    await held.append(CALLED, children=[child("kid")])
    await held.go_on()
    fork = await user.create(history_from=first, labels={"plan": "free"})

    assert await found(store, labels=labels) == [f"{first}.1", "kid", first]
    assert (await user.get(fork)).labels == {"customer": "c41", "plan": "free"}
    assert (await store.get_task(ME, pb.GetTaskRequest(dedupe_key="k"))).task.id == f"{first}.1"
    with pytest.raises(TooLarge, match="more than 16 labels"):
        await user.create(history_from=first, labels={f"k{n}": "v" for n in range(15)})
    assert await user.problems() == []


@ON_BOTH
async def test_words_match_in_any_case_and_are_never_syntax(store, user):
    kettle = await user.create("filler " * 50 + "My KETTLE's Straße, İstanbul café 水壶坏了 \0 100%")
    late = await user.create(None)
    await user.post(late, message=pb.Say(message={"content": [{"text": "toaster OR kettle"}]}))
    await user.post(late, message=pb.Say(message={"content": [{"text": "second"}]}))
    other = Caller("admin", "other")
    await Worker(store, caller=other).start()
    await User(store, other).create("kettle")

    assert await found(store, text="Kettle") == [late, kettle]
    for words in ("STRASSE", "istanbul", "CAFE\u0301", "水壶", "'kettle' & (my) 100%"):
        assert await found(store, text=words) == [kettle]
    assert await found(store, text="kettle OR toaster") == await found(store, text="-toaster") == [late]
    for words in ("kett*", "kett%", "second", "my toaster"):
        assert await found(store, text=words) == []


@ON_BOTH
async def test_every_combination_of_filters_agrees_with_a_plain_scan(
    store, user, clock, monkeypatch, tmp_path
):
    for module in (indexer, matching):
        monkeypatch.setattr(module, "BLOCK_KEYS", 4)
    monkeypatch.setattr(matching, "_SAMPLE", 3)
    start = clock.now
    for n in range(30):
        clock.now += 1
        await user.create(f"all w{n % 2}" if n % 5 else None, labels={"three": str(n % 3), "all": "x"})
        if n == 12:
            # An import gives a new key to an old task.
            lines = archives.archive(archives.log("old", [archives.ENDED], labels={"three": "0"}))
            await store.import_lines(ME, enumerate(lines), "", tmp_path)
        if n == 24:
            await store.janitor.indexer.catch_up()
    every = (await store.list_tasks(ME, pb.ListTasksRequest())).tasks
    parts = [
        ({"since": start + 8}, lambda task: task.created_at >= start + 8),
        ({"until": start + 10}, lambda task: task.created_at < start + 10),
        ({"labels": {"three": "0"}}, lambda task: task.labels["three"] == "0"),
        ({"statuses": [pb.TASK_STATUS_WAITING]}, lambda task: task.status == pb.TASK_STATUS_WAITING),
        ({"text": "all w1"}, lambda task: task.title == "all w1"),
    ]
    for some in (some for size in (1, 2, 3) for some in itertools.combinations(parts, size)):
        where = {name: value for part, _ in some for name, value in part.items()}
        wanted = [task.id for task in every if all(passes(task) for _, passes in some)]
        assert await found(store, page_size=4, **where) == wanted, where


@ON_BOTH
async def test_a_bulk_retry_takes_failed_tasks_and_failed_turns(store, user, worker):
    def failing(error):
        return pb.Event(waiting={"on": pb.WAIT_ON_INPUT, "detail_json": json.dumps({"turn_failed": error})})

    endings = [failing("llm_error: down"), failing("blocked: no"), ended(pb.TASK_STATUS_FAILED), turn_over()]
    turn, refused, task, _ = ids = [await user.create(labels={"a": "b"}) for _ in endings]
    for held in await worker.claim():
        await held.append(endings[ids.index(held.id)])
    assert (
        await found(store, failed_turn=True)
        == await found(store, failed_turn=True, text="hi")
        == [refused, turn]
    )

    result = await store.retry_tasks(ME, pb.RetryTasksRequest(filter={"labels": {"a": "b"}}))
    assert (result.matched, result.done, [each.task_id for each in result.skipped]) == (3, 2, [refused])
    assert await found(store, failed_turn=True) == [refused]
    assert await found(store, labels={"a": "b"}, text="hi", statuses=[pb.TASK_STATUS_READY]) == [
        f"{task}.1",
        turn,
    ]
    assert await user.problems() == []


@ON_BOTH
async def test_verify_finds_and_repairs_a_damaged_index(store, user):
    task = await user.create("kettle", labels={"a": "b"})
    assert await user.problems() == []
    assert await found(store, text="kettle") == [task]
    await execute(store, "DELETE FROM terms")

    assert [(each.rule, each.repaired) for each in await user.problems(repair=True)] == [
        ("index_differs", True)
    ]
    assert await found(store, text="kettle", labels={"a": "b"}) == [task]
    await execute(store, "UPDATE tasks SET labels = NULL")
    assert [each.rule for each in await user.problems(repair=True)] == ["row_differs"]
    assert await user.problems() == []


@ON_BOTH
async def test_a_repair_while_a_task_is_being_indexed_loses_no_word(store, user):
    async with store.janitor.indexer._turn:
        task_id = await user.create("kettle")
        entries = await store._read(indexer._next_entries, 2**62)
        await execute(store, "UPDATE tasks SET tool_calls = 9")
        assert await user.problems(repair=True)
        await store._writer.submit(lambda batch: indexer._index(batch, entries))
    assert await found(store, text="kettle") == [task_id]


@ON_BOTH
async def test_tasks_from_before_the_index_are_found_by_word(store, user, worker):
    read = await user.create("filler " * 50 + "kettle")
    await (await worker.one()).append(ended())
    unread = await user.create("kettle")
    await store.janitor.indexer.catch_up()
    await execute(store, "DELETE FROM terms")
    await execute(
        store, "INSERT INTO index_queue (task_key, for_message) SELECT key, title IS NOT NULL FROM tasks"
    )

    assert await user.problems() == []
    assert await found(store, text="kettle") == [unread, read]


@ON_BOTH
async def test_usage_is_totalled_for_each_value_of_a_label(store, user, worker):
    for labels in ({"customer": "a"}, {"customer": "b"}, {"customer": "a"}, {}):
        await user.create(labels=labels)
    for held in await worker.claim():
        await held.append(CALLED)
        await held.append(ended(), results=[replied(output=5)])

    async def totals(**fields):
        groups = (await store.sum_usage(ME, pb.SumUsageRequest(**fields))).groups
        return [(group.value, group.tasks, group.tokens) for group in groups]

    assert await totals(by="customer") == [("", 1, 5), ("a", 2, 10), ("b", 1, 5)]
    assert await totals(filter={"labels": {"customer": "a"}, "text": "hi"}) == [("", 2, 10)]


@ON_BOTH
async def test_bulk_work_goes_in_pages_and_spares_what_came_after_the_count(store, user, worker):
    words = " ".join(f"w{n}" for n in range(30))
    await asyncio.gather(*(user.create(words, labels={"a": "b"}) for _ in range(120)))
    other, chosen = await user.create(None), {"labels": {"a": "b"}, "text": "w7"}

    async def act(call, kind, token):
        first = await call(ME, kind(filter=chosen, page_token=token))
        last = await call(ME, kind(filter=chosen, page_token=first.next_page_token))
        return first.done, last.done, last.next_page_token

    counted = await store.cancel_tasks(ME, pb.CancelTasksRequest(filter=chosen, dry_run=True))
    late = await user.create(words, labels={"a": "b"})
    assert counted.matched == 120
    assert await act(store.cancel_tasks, pb.CancelTasksRequest, counted.next_page_token) == (100, 20, "")
    asked = [each for each in await worker.claim(200) if each.unread[-1].body.HasField("cancel")]
    await worker.send(*(each.entry(ended(pb.TASK_STATUS_CANCELLED)) for each in asked))
    assert await act(store.delete_tasks, pb.DeleteTasksRequest, "") == (100, 20, "")
    assert await found(store) == [late, other]
    assert await execute(store, "SELECT count(*) FROM terms") == 31


@ON_BOTH
async def test_bulk_work_on_listed_ids_spares_a_task_that_came_to_match(store, user, worker, monkeypatch):
    older, *failed = [await user.create(labels={"a": "b"}) for _ in range(4)]
    held = {each.id: each for each in await worker.claim()}
    for task_id in failed:
        await held[task_id].append(ended(pb.TASK_STATUS_FAILED))
    monkeypatch.setattr(bulk, "_MOST_LISTED", 2)
    monkeypatch.setattr(bulk, "_COUNTED_AT_ONCE", 1)
    chosen = {"labels": {"a": "b"}}
    counted = await store.retry_tasks(ME, pb.RetryTasksRequest(filter=chosen, dry_run=True, list_ids=True))
    assert (counted.matched, counted.ids) == (3, [failed[2], failed[1]])

    await held[older].append(ended(pb.TASK_STATUS_FAILED))
    result = await store.retry_tasks(ME, pb.RetryTasksRequest(filter=chosen | {"ids": counted.ids}))
    assert (result.matched, result.done) == (2, 2)
    assert await found(store, statuses=[pb.TASK_STATUS_FAILED], newest_only=True) == [failed[0], older]


@ON_BOTH
async def test_a_bulk_delete_takes_whole_trees_and_lines_and_spares_a_live_child(store, user, worker):
    _, line, tree, busy = [await user.create(labels={"a": "b"}) for _ in range(4)]
    for held in await worker.claim():
        if held.id in (tree, busy):
            await held.append(CALLED, children=[child(f"of-{held.id}")])
        await (held.go_on() if held.id == line else held.append(ended()))
    for held in await worker.claim():
        if held.id != f"of-{busy}":
            await held.append(ended(pb.TASK_STATUS_CANCELLED))

    result = await store.delete_tasks(ME, pb.DeleteTasksRequest(filter={"labels": {"a": "b"}}))
    assert (result.done, [each.task_id for each in result.skipped]) == (3, [busy])
    assert await found(store) == [f"of-{busy}", busy]
    assert await user.problems() == []
