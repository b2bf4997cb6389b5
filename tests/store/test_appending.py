"""Creating tasks, appending to their logs and reading them back."""

import asyncio

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.contract.limits import MIB
from noeta_server.store import Caller
from tests.support.stores import CALLED, ME, User, Worker, ended, finished, replied, turn_over


async def test_a_task_runs_from_creation_to_its_answer(user, worker, clock):
    task_id = await user.create("What is it?")
    held = await worker.one()
    assert held.claimed.events[0].event.task_created.agent == "desk"
    assert [(item.seq, item.by) for item in held.unread] == [(1, "admin")]
    assert (await held.append(CALLED)).held
    assert await user.outcome(task_id) is None
    await held.append(CALLED, results=[replied(uncached=3, output=2)])
    assert not (await held.append(ended(answer="42"), results=[replied(output=5)])).held

    assert [(each.seq, each.at) for each in await user.log(task_id)] == [(n, clock.now) for n in range(1, 8)]
    assert await user.outcome(task_id) == pb.Outcome(
        task_id=task_id, status=pb.TASK_STATUS_DONE, answer="42", last_seq=7
    )
    task = await user.get(task_id)
    assert (task.title, task.answer, task.usage) == ("What is it?", "42", pb.Usage(uncached=3, output=7))


async def test_a_key_creates_once_and_refuses_other_content(user):
    first, again = await asyncio.gather(user.create(dedupe_key="k"), user.create(dedupe_key="k"))
    assert first == again != await user.create()
    with pytest.raises(errors.DedupeConflict):
        await user.create("other", dedupe_key="k")


async def test_an_unknown_agent_is_refused_with_the_known_names(user):
    with pytest.raises(errors.AgentNotFound, match=r"'dusk'.*desk"):
        await user.create(agent="dusk")


async def test_namespaces_share_nothing(store, user):
    tenant = Caller("admin", "other")
    theirs, runner = User(store, tenant), await Worker(store, caller=tenant).start()
    mine = await user.create(dedupe_key="k")
    for call in (theirs.get, theirs.log, theirs.outcome, lambda id: theirs.create(history_from=id)):
        with pytest.raises(errors.TaskNotFound):
            await call(mine)
    assert await theirs.create(dedupe_key="k") == (await runner.one()).id != mine


async def test_a_fork_pins_the_end_of_its_history(user, worker):
    source = await user.create()
    await (await worker.one()).append(turn_over())
    fork = await user.create(None, history_from=source, request_id="r")
    assert (await user.log(fork))[0].event.task_created.history_through == 3
    assert (await worker.one()).id == fork
    with pytest.raises(errors.InvalidRequest, match="from 1 to 3"):
        await user.create(history_from=source, history_through=4)


async def test_a_repeat_gets_the_first_result_even_after_another_claim_has_written(user, worker):
    task_id = await user.create()
    held = await worker.one()
    entry = held.entry(turn_over())
    first = await held.send(entry)
    await user.post(task_id, external={"name": "poke"})
    await (await worker.one()).append(CALLED)
    assert await held.send(entry) == first
    assert (await user.kinds(task_id)).count("waiting") == 1


async def test_a_withheld_intent_stays_withheld_when_repeated(user, worker):
    task_id = await user.create()
    held = await worker.one()
    await held.append(CALLED)
    await user.post(task_id, cancel={})
    for results in ([replied()], []):
        entry = held.entry(CALLED, results=results, take=False)
        first = await held.send(entry)
        assert (first.withheld, first.held, first.last_seq) == (pb.WITHHELD_CANCEL, True, 4)
        assert await held.send(entry) == first
    assert not (await held.append(ended(pb.TASK_STATUS_CANCELLED), take=False)).withheld


async def test_done_is_withheld_over_unread_items(user, worker):
    task_id = await user.create()
    held = await worker.one()
    await user.post(task_id, external={"name": "late"})
    result = await held.append(ended())
    assert (result.withheld, result.unread.items[0].body.external.name) == (pb.WITHHELD_UNREAD, "late")
    assert not (await held.append(ended())).withheld


async def test_only_the_end_of_an_intent_gives_the_claim_back(user, worker):
    task_id = await user.create()
    held = await worker.one()
    assert (await held.append(CALLED, results=[turn_over()])).held
    assert (await held.append(results=[turn_over()])).held
    assert await user.outcome(task_id) is None


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"epoch": 9}, pb.ERROR_REASON_CLAIM_LOST),
        ({"after_seq": 9}, pb.ERROR_REASON_SEQ_CONFLICT),
        ({"task_id": "none"}, pb.ERROR_REASON_TASK_NOT_FOUND),
        ({"results": [ended()]}, pb.ERROR_REASON_INVALID_REQUEST),
        ({"results": [{"input_taken": {"through": 1}}]}, pb.ERROR_REASON_INVALID_REQUEST),
        ({"intent": [{"waiting": {"on": 1, "detail_json": "[]"}}]}, pb.ERROR_REASON_INVALID_REQUEST),
    ],
)
async def test_a_bad_entry_fails_alone_and_changes_nothing(user, worker, change, reason):
    await user.create(), await user.create()
    bad, good = await worker.claim()
    before, entry = await user.get(bad.id), bad.entry(CALLED)
    entry.MergeFrom(pb.AppendEntry(**change))
    failed, passed = await worker.send(entry, good.entry(CALLED))
    assert (failed.failure.reason, passed.last_seq) == (reason, 3)
    assert await user.get(bad.id) == before


async def test_nul_is_kept_everywhere(user, worker):
    text = "a\0b"
    task_id = await user.create(text)
    await (await worker.one()).append(ended(answer=text), results=[replied(text), finished(text)])
    task, log = await user.get(task_id), await user.log(task_id)
    assert task.title == task.answer == (await user.outcome(task_id)).answer == text
    assert log[2].event == replied(text)


async def test_pages_are_bounded_and_cut_exactly(store, user, worker):
    task_id = await user.create()
    held = await worker.one()
    await held.append(CALLED, CALLED, CALLED)
    await held.append(results=[replied(str(n) * MIB) for n in range(10)])
    for after, through in [(0, None), (2, 4), (3, 7), (15, None), (99, None), (4, 4)]:
        seqs = []
        while (page := (await store.read_page(ME, task_id, after + len(seqs), through)).page).events:
            assert page.ByteSize() < 2 * MIB
            seqs += [each.seq for each in page.events]
        assert seqs == list(range(after + 1, (through or 15) + 1))


async def test_tasks_are_listed_newest_first_by_page_and_filter(store, user, worker):
    ids = [await user.create() for _ in range(5)]
    await (await worker.claim(1))[0].append(ended())

    async def listed(**filters):
        request, found = pb.ListTasksRequest(page_size=2, **filters), []
        while True:
            response = await store.list_tasks(ME, request)
            found += [task.id for task in response.tasks]
            if not response.next_page_token:
                return found
            request.page_token = response.next_page_token

    assert await listed() == await listed(roots_only=True, agent="desk") == ids[::-1]
    assert await listed(statuses=[pb.TASK_STATUS_DONE]) == ids[:1]
    assert await listed(id_prefix=ids[2][:12]) == await listed(root_id=ids[2]) == [ids[2]]
    assert await listed(id_prefix="%") == await listed(agent="other") == []
    with pytest.raises(errors.InvalidRequest, match="page_token"):
        await listed(page_token="x")
