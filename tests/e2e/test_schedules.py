"""Schedules fire by the store's clock, once for each firing."""

import asyncio
import sys
from datetime import datetime

import pytest

from noeta_client import AgentNotFound, InvalidRequest, ScheduleNotFound, TooLarge
from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.store import Caller, open_store
from tests.support.stores import Clock, Worker, ended
from tests.support.tools import output_of

USER = Caller(namespace="default", name="admin")


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.fixture
def clock():
    stopped = Clock()
    stopped.now = at("2030-01-01T08:30Z")
    return stopped


@pytest.fixture
def store_settings(clock):
    return {"clock": clock}


@pytest.fixture
def db_url(tmp_path):
    return f"sqlite:///{tmp_path / 'noeta.db'}"


@pytest.fixture
async def store(db_url, clock):
    async with open_store(db_url, clock=clock) as opened:
        yield opened


@pytest.fixture
async def reporter(host):
    return await host(Agent("reporter", ScriptedModel(["Reported."])))


async def put(store, cron="0 * * * *", caller=USER, **fields):
    runner = pb.RunnerIdentity(id="runner")
    await store.register(caller, pb.RegisterRequest(runner=runner, agents=[pb.AgentInfo(name="reporter")]))
    defaults = {"name": "report", "cron": cron, "agent": "reporter", "text": "Report"}
    return await store.put_schedule(caller, pb.PutScheduleRequest(**defaults | fields))


async def tasks_at(store, clock, time, caller=USER):
    """Every task there is, once the clock has moved and several rounds have raced."""
    clock.now = at(time)
    await asyncio.gather(*(store.janitor.fire() for _ in range(3)))
    return (await store.list_tasks(caller, pb.ListTasksRequest(page_size=1000))).tasks


async def only(store, caller=USER):
    (schedule,) = (await store.list_schedules(caller, pb.ListSchedulesRequest())).schedules
    return schedule


async def test_each_firing_makes_one_task(store, clock):
    await put(store, queue="night", config=pb.TaskConfig(max_turns=3))
    assert not await tasks_at(store, clock, "2030-01-01T08:59:59Z")
    (task,) = await tasks_at(store, clock, "2030-01-01T09:00Z")
    assert (task.agent, task.queue, task.title, task.one_shot) == ("reporter", "night", "Report", True)
    created = (await store.read_page(USER, task.id)).page.events[0].event.task_created
    assert (created.config.max_turns, created.dedupe_key) == (3, f"schedule:report:{clock.now:.0f}")
    assert (await only(store)).last_task_id == task.id
    assert len(await tasks_at(store, clock, "2030-01-01T10:00:01Z")) == 2


async def test_firings_missed_while_the_store_was_down_make_one_task(db_url, clock):
    async with open_store(db_url, clock=clock) as store:
        await put(store)
    async with open_store(db_url, clock=clock) as store:
        assert len(await tasks_at(store, clock, "2030-03-01T12:10Z")) == 1
        assert (await only(store)).next_at == at("2030-03-01T13:00Z")


async def test_paused_time_is_not_made_up_and_a_deleted_schedule_is_silent(store, clock):
    await put(store)
    await store.pause_schedule(USER, "report", True)
    assert (await put(store, "0 */1 * * *")).paused
    assert not await tasks_at(store, clock, "2030-01-01T11:30Z")
    await store.pause_schedule(USER, "report", False)
    assert not await tasks_at(store, clock, "2030-01-01T11:59Z")
    assert len(await tasks_at(store, clock, "2030-01-01T12:00Z")) == 1
    assert await store.delete_schedule(USER, "report")
    assert len(await tasks_at(store, clock, "2030-01-01T15:00Z")) == 1


async def test_putting_or_resuming_again_loses_no_due_firing(store, clock):
    await put(store)
    clock.now = at("2030-01-01T09:00:01Z")
    await put(store)
    await store.pause_schedule(USER, "report", False)
    assert len(await tasks_at(store, clock, "2030-01-01T09:00:02Z")) == 1
    assert (await put(store, "15 * * * *", text="New")).next_at == at("2030-01-01T09:15Z")
    assert (await tasks_at(store, clock, "2030-01-01T09:15Z"))[0].title == "New"


async def test_a_refused_firing_is_reported_and_holds_up_nothing(store, clock):
    await put(store)
    key = f"schedule:report:{at('2030-01-01T09:00Z'):.0f}"
    await store.create(USER, pb.CreateRequest(agent="reporter", dedupe_key=key))
    assert len(await tasks_at(store, clock, "2030-01-01T09:00Z")) == 1
    assert "other content" in (await only(store)).last_error
    assert len(await tasks_at(store, clock, "2030-01-01T10:00Z")) == 2
    assert not (await only(store)).last_error
    made, refused = (await only(store)).recent_runs
    assert made.status == pb.TASK_STATUS_READY
    assert "other content" in refused.error
    assert not refused.task_id


async def test_the_last_ten_runs_are_listed_with_their_newest_outcomes(store, clock):
    await put(store)
    worker = await Worker(store, agents=["reporter"], caller=USER).start()
    for hour in range(9, 21):
        tasks = await tasks_at(store, clock, f"2030-01-01T{hour:02}:00Z")
        await (await worker.one()).append(ended(pb.TASK_STATUS_FAILED))
    await store.retry(USER, pb.RetryRequest(task_id=tasks[1].id))
    await store.delete_tasks(USER, pb.DeleteTasksRequest(filter={"ids": [tasks[2].id]}))

    assert [(run.task_id, run.status) for run in (await only(store)).recent_runs] == [
        (tasks[0].id, pb.TASK_STATUS_FAILED),
        (f"{tasks[1].id}.1", pb.TASK_STATUS_READY),
        (tasks[2].id, pb.TASK_STATUS_UNSPECIFIED),
        *((task.id, pb.TASK_STATUS_FAILED) for task in tasks[3:10]),
    ]


async def test_namespaces_keep_their_own_and_many_fire_in_one_round(store, clock):
    other = Caller(namespace="other", name="admin")
    await put(store, caller=other)
    await asyncio.gather(*(put(store, name=f"s{number}") for number in range(160)))
    assert not await store.delete_schedule(USER, "report")
    assert len(await tasks_at(store, clock, "2030-01-01T09:00Z")) == 160
    assert len(await tasks_at(store, clock, "2030-01-01T09:00Z", other)) == 1
    first = await store.list_schedules(USER, pb.ListSchedulesRequest())
    rest = await store.list_schedules(USER, pb.ListSchedulesRequest(page_token=first.next_page_token))
    names = [each.definition.name for each in (*first.schedules, *rest.schedules)]
    assert sorted(names) == sorted(f"s{number}" for number in range(160)) and not rest.next_page_token


@pytest.mark.parametrize(
    ("cron", "start", "firings"),
    [
        ("30 2 * * *", "2030-03-30T12:00Z", ["2030-03-31T03:00+02", "2030-04-01T02:30+02"]),
        ("30 2 * * *", "2030-10-26T12:00Z", ["2030-10-27T02:30+02", "2030-10-28T02:30+01"]),
        ("30 2 * * *", "2030-10-27T02:10+01", ["2030-10-28T02:30+01"]),
        ("0 * * * *", "2030-10-27T01:30+02", ["2030-10-27T02:00+02", "2030-10-27T02:00+01"]),
    ],
    ids=["skipped hour", "repeated hour", "from inside the repeat", "hourly"],
)
async def test_changes_of_the_clocks(store, clock, cron, start, firings):
    clock.now = at(start)
    await put(store, cron, time_zone="europe/berlin")
    for count, firing in enumerate(firings, 1):
        assert (await only(store)).next_at == at(firing)
        assert len(await tasks_at(store, clock, firing)) == count


async def test_nicknames_stand_for_their_times_in_the_zone(store, clock):
    clock.now = at("2030-01-15T12:30+01")
    for nickname, firing in {
        "@hourly": "2030-01-15T13:00+01",
        "@daily": "2030-01-16T00:00+01",
        "@Midnight": "2030-01-16T00:00+01",
        "@WEEKLY": "2030-01-20T00:00+01",
        "@monthly": "2030-02-01T00:00+01",
        "@yearly": "2031-01-01T00:00+01",
        "@annually": "2031-01-01T00:00+01",
    }.items():
        await put(store, nickname, time_zone="Europe/Berlin")
        assert (await only(store)).next_at == at(firing)


async def test_bad_input_is_refused_with_its_cause(client, reporter):
    good = {"name": "report", "cron": "0 9 * * *", "agent": "reporter", "text": "Report"}
    for change, error, words in [
        ({"cron": "@Reboot"}, InvalidRequest, "not when a server starts"),
        ({"cron": "@every 5m"}, InvalidRequest, "unknown nickname.*@hourly"),
        ({"cron": "61 * * * *"}, InvalidRequest, "bad minute"),
        ({"cron": "* * * * * *"}, InvalidRequest, "number of fields"),
        ({"cron": "0 0 30 2 *"}, InvalidRequest, "bad day-of-month"),
        ({"cron": "0 0 */20 * MON#2"}, InvalidRequest, "no date ever matches"),
        ({"time_zone": "Europe"}, InvalidRequest, "'Europe' is not a time zone"),
        ({"agent": "nobody"}, AgentNotFound, "the known agents are reporter"),
        ({"text": ""}, InvalidRequest, "text"),
        ({"name": ""}, InvalidRequest, "name is required"),
        ({"name": "n" * 201}, TooLarge, "200 bytes"),
        ({"config": {"model": "nowhere:x"}}, InvalidRequest, "model"),
        ({"config": {"one_shot": False}}, InvalidRequest, "one_shot"),
    ]:
        with pytest.raises(error, match=words):
            await client.put_schedule(**good | change)
    with pytest.raises(ScheduleNotFound, match="'report'"):
        await client.pause_schedule("report")
    assert await client.schedules() == []


async def test_the_command_line_keeps_a_schedule_whose_task_runs(client, reporter, clock):
    def noeta(*arguments):
        return asyncio.to_thread(output_of, sys.executable, "-m", "noeta_server", "schedule", *arguments)

    added = await noeta("add", "a", "0 10 * * *", "Go", "--agent", "reporter", "--time-zone", "Europe/Berlin")
    assert added == "a next fires at 2030-01-01 10:00 CET\n"
    assert await noeta("pause", "a") == "a is paused\n"
    assert await noeta("resume", "a") == added
    clock.now = at("2030-01-01T09:00Z")
    while not (task_id := (await client.schedules())[0].last_task_id):
        pass
    assert (await client.wait(task_id)).answer == "Reported."
    assert await noeta("list") == f"a\t0 10 * * *\tEurope/Berlin\treporter\t2030-01-02 10:00 CET\t{task_id}\n"
    assert await noeta("delete", "a") == "deleted a\n"
    assert await client.schedules() == []
