"""What each release stored opens, folds and goes on in this one. Never edit the stored files."""

import asyncio
import shutil
from pathlib import Path

import pytest

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server.kernel.agent.fold import fold
from tests.releases.app import AGENTS
from tests.releases.freeze import FROZEN_AT
from tests.support.agents import results, until

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/noeta.db"))
pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@pytest.fixture
def store_settings(release, home):
    shutil.copy(release / "noeta.db", home)
    return {"clock": lambda: FROZEN_AT + 7200}


async def test_its_logs_read_as_they_were_written_and_fold(release, client):
    stored = [codec.decode(line, pb.Recorded) for line in (release / "logs.jsonl").read_bytes().splitlines()]
    logs = {task.id: await client.events(task.id) for task in await client.tasks()}
    assert [codec.encode(each) for log in logs.values() for each in log] == list(map(codec.encode, stored))
    for task_id, log in logs.items():
        source = logs.get(log[0].event.task_created.history_from, [])
        assert fold(task_id, [*source, *log]).history.replies or log[0].event.task_created.agent == "flow"
    assert [problem async for progress in client.verify() for problem in progress.problems] == []
    assert [schedule.definition.name for schedule in await client.schedules()] == ["yearly"]


async def test_its_tasks_are_found_by_word_and_time(client):
    titled = [task for task in await client.tasks() if task.title]
    assert titled
    for task in titled:
        found = await client.tasks(text=task.title.upper(), since=task.created_at, until=task.created_at + 1)
        assert task.id in [each.id for each in found]


@pytest.mark.long
async def test_its_tasks_are_counted_in_the_totals_over_time(client):
    since = min(task.created_at for task in await client.tasks())
    while (found := await client.activity(since=since)).uncounted_tasks:
        await asyncio.sleep(0.05)
    total = found.total
    assert total.tokens == (await client.usage_by())[0].tokens and total.turns_done
    assert total.tasks_done == len(await client.tasks(statuses=["done"]))
    assert [problem async for progress in client.verify() for problem in progress.problems] == []


async def test_its_waiting_tasks_go_on(client, host):
    roots = await client.tasks(roots_only=True)
    await host(*AGENTS)
    for request in await client.pending():
        answer = {"decision": "allow"} if request.tool else {"data": {"answers": {"q": {"other": "Because"}}}}
        await client.answer(request.task_id, request.request_id, **answer)
    for task in roots:
        if task.agent == "talker":
            await client.send(task.id, "More")
        elif task.agent == "sleeper":
            await until(client, task.id, "Waiting", after=task.last_seq)
    answers = [(await client.wait(task.id)).answer for task in roots]
    assert answers == ["Two.", "Two.", "Woke.", "Asked.", "Delegated.", "7 Paid."]
    assert text_of(results(await client.events(roots[0].id))[0].result.content) == "0123456789"


async def test_its_tasks_have_timelines(client):
    kinds = set()
    for task in await client.tasks():
        timeline = await client.timeline(task.id)
        end = task.updated_at if timeline.ended else FROZEN_AT + 7200
        assert sum(part.ms for part in timeline.parts) == round((end - task.created_at) * 1000)
        kinds |= {part.kind for part in timeline.parts}
    assert {pb.TIME_KIND_IDLE, pb.TIME_KIND_PERSON, pb.TIME_KIND_CHILDREN, pb.TIME_KIND_TIMER} <= kinds
