import pytest

from noeta_server import Agent, ToolContext, tool
from noeta_server.models import call
from tests.support.agents import Recording, results, spoken, until
from tests.support.logs import names
from tests.support.waiting import Payments, asked, remind, until_taken, waits

HOUR = 3600


@tool
async def forget(ctx: ToolContext) -> str:
    ctx.clear_timer("reminder")
    return "cleared"


@pytest.fixture
def start(client, host):
    async def start(script, **config):
        model = Recording(script)
        await host(Agent("a", model, tools=[remind, forget, Payments().tool]))
        return model, await client.create("a", "Go", config=config)

    return start


def reminder(seconds, text="Wake up", **options):
    return call("remind", seconds=seconds, text=text, **options)


async def test_a_one_shot_task_is_not_done_before_its_timer(client, start):
    model, task_id = await start([reminder(0.2), "Set.", "Awake."], one_shot=True)
    outcome = await client.wait(task_id)
    assert (outcome.status, outcome.answer) == ("done", "Awake.")
    assert spoken(model.requests[-1].messages)[-2:] == ["Set.", "Wake up"]
    timer = (await until(client, task_id, "core/timer")).event.extension_recorded.core.timer
    assert (await until_taken(client, task_id, "timer")).at >= timer.at


async def test_an_interactive_task_answers_and_waits_until_its_earliest_timer(client, start):
    _, task_id = await start([[reminder(2 * HOUR, name="late"), reminder(HOUR)], "Set."])
    assert (await client.wait(task_id)).answer == "Set."
    last = (await client.events(task_id))[-1]
    assert last.event.waiting.until == pytest.approx(last.at + HOUR, abs=60)


async def test_a_timer_fires_during_a_wait_and_its_text_waits_for_the_end_of_the_turn(client, start):
    model, task_id = await start([reminder(0.1), call("pay", amount=1), "Paid.", "Awake."], one_shot=True)
    await until_taken(client, task_id, "timer")
    [request] = await asked(client, task_id)
    await client.answer(task_id, request.request_id, "allow")
    assert (await client.wait(task_id)).answer == "Awake."
    assert spoken(model.requests[-1].messages)[-3:] == ["-> paid 1", "Paid.", "Wake up"]


async def test_a_timer_replaces_the_one_of_its_name(client, start):
    model, task_id = await start([reminder(HOUR, "Old"), reminder(0, "New"), "Set.", "Awake."], one_shot=True)
    assert (await client.wait(task_id)).status == "done"
    assert spoken(model.requests[-1].messages)[-2:] == ["Set.", "New"]


@pytest.mark.parametrize("steps", [[reminder(HOUR), call("forget")], [reminder(HOUR, "")], [call("forget")]])
async def test_a_cleared_or_silent_timer_does_not_hold_a_one_shot_task(client, start, steps):
    _, task_id = await start([*steps, "Done."], one_shot=True)
    assert (await client.wait(task_id)).status == "done"
    assert waits(await client.events(task_id)) == []


async def test_a_silent_timer_opens_no_turn(client, start):
    model, task_id = await start([reminder(0.1, ""), "Set."])
    await until_taken(client, task_id, "timer")
    assert (await client.wait(task_id)).answer == "Set." and len(model.requests) == 2
    assert not (await client.events(task_id))[-1].event.waiting.HasField("until")


async def test_a_name_fires_again_each_time_it_is_set(client, start):
    _, task_id = await start([reminder(0), "One.", reminder(0), "Two.", "Three."], one_shot=True)
    assert (await client.wait(task_id)).answer == "Three."


async def test_cancel_does_not_wait_for_a_timer(client, start):
    _, task_id = await start([reminder(HOUR), "Set."], one_shot=True)
    await until(client, task_id, "Waiting")
    await client.cancel(task_id)
    assert (await client.wait(task_id)).status == "cancelled"


@pytest.mark.parametrize("bad", [reminder(-1), reminder(1e30), reminder(1, name="")])
async def test_an_impossible_timer_is_an_error_of_the_call(client, start, bad):
    _, task_id = await start([bad, "Sorry."], one_shot=True)
    assert (await client.wait(task_id)).status == "done"
    log = await client.events(task_id)
    assert results(log)[0].result.is_error and "core/timer" not in names(log)
