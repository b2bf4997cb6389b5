"""A provider's outage parks tasks, and ends none."""

import asyncio
from collections import Counter
from contextlib import aclosing

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server import Agent, Retry
from noeta_server.models import ModelError, ModelRequest, ScriptedModel, call
from noeta_server.plugins import Plugin
from noeta_server.testing import stack
from tests.support.agents import Gate, until
from tests.support.stores import Clock
from tests.support.workflows import parked

HOUR = 3600
on_a_set_clock = pytest.mark.parametrize("store_settings", [{"clock": Clock()}])


class Provider:
    """A model that fails for as long as it has an `error`."""

    def __init__(self, name="main", error=None, script=lambda request: "Up."):
        self.error, self.tries, self._script = error, 0, script
        self.model = ScriptedModel(self._reply)
        self.model.name = name

    def _reply(self, request):
        self.tries += 1
        if self.error:
            raise self.error
        return self._script(request)


def overloaded(retry_after=None):
    return ModelError("overloaded", "transient", retry_after=retry_after)


async def retries(client, task_id):
    records = (each.event.extension_recorded.core for each in await client.events(task_id))
    return [record.retry for record in records if record.HasField("retry")]


@on_a_set_clock
async def test_an_outage_is_waited_out_for_a_day_and_no_longer(client, deploy, store_settings):
    clock, main = store_settings["clock"], Provider(error=overloaded(retry_after=5))
    await deploy(agent := Agent("a", main.model))
    task_id = await client.create("a", "Go", config=pb.TaskConfig(one_shot=True))
    seq = await parked(client, task_id, pb.WAIT_ON_TIMER)
    for hours in (23, 1.1):
        assert "tries again in" in (await client.explain(task_id))[0].text
        clock.now += hours * HOUR
        await deploy(agent)
        if hours == 23:
            seq = await parked(client, task_id, pb.WAIT_ON_TIMER, after=seq)
    assert ((await client.wait(task_id)).error, main.tries) == ("llm_error: overloaded", 3)


@pytest.mark.parametrize("hook", ["before_model", "on_answer"])
async def test_a_hook_s_own_model_call_parks_the_task_too(hook):
    asked = []

    def reply(request):
        if request.purpose == "judge" and not asked:
            asked.append("down")
            raise overloaded(retry_after=30)
        asked.extend(["up"] * (request.purpose == "judge"))
        return "Fine."

    async def judge(self, view, *answer):
        await view.complete(ModelRequest(messages=[text_message("Well?")], purpose="judge"))

    judging = type("Judge", (Plugin,), {"name": "judge", hook: judge})()
    async with stack(Agent("a", ScriptedModel(reply), plugins=[judging])) as client:
        task_id = await client.create("a", "Go", config=pb.TaskConfig(one_shot=True))
        await parked(client, task_id, pb.WAIT_ON_TIMER)
        assert (await client.get(task_id)).runner_id == ""
        assert ((await client.wait(task_id)).answer, asked) == ("Fine.", ["down", "up"])


async def test_a_turn_falls_back_at_once_and_the_next_starts_on_the_first_model(client, host):
    (gate := Gate()).open()
    main = Provider(error=overloaded(retry_after=HOUR))
    spare = Provider("spare", script=lambda request: "Spare." if request.replies else call("hold"))
    await host(Agent("a", [main.model, spare.model], tools=[gate.tool]))
    task_id = await client.create("a", "Go")
    assert (await client.wait(task_id)).answer == "Spare."
    main.error = None
    await client.send(task_id, "Again")
    assert (await client.wait(task_id)).answer == "Up."
    called = [each.event.model_called.model for each in await client.events(task_id)]
    assert list(filter(None, called)) == ["main", "spare", "spare", "main"]
    assert [(each.next_model, each.delay) for each in await retries(client, task_id)] == [("spare", 0)]


@pytest.mark.parametrize(
    "errors",
    [
        (overloaded(HOUR), overloaded(2 * HOUR)),
        (overloaded(2 * HOUR), overloaded(HOUR)),
        (overloaded(HOUR), ModelError("wrong key")),
    ],
)
async def test_with_every_model_limited_the_task_waits_for_the_soonest(client, host, errors):
    await host(Agent("a", [Provider(f"m{place}", error).model for place, error in enumerate(errors)]))
    task_id = await client.create("a", "Go")
    first = await until(client, task_id, "core/retry")
    await until(client, task_id, "core/retry", after=first.seq)
    at_once, waited = (await retries(client, task_id))[:2]
    assert at_once.delay == 0 and HOUR <= waited.delay <= HOUR * 1.25


async def test_a_fallback_may_have_the_first_model_s_name(client, host):
    here, there = Provider(error=overloaded()), Provider()
    await host(Agent("a", [here.model, here.model, there.model], retry=Retry(attempts=4)))
    outcome = await client.run("a", "Go")
    assert (outcome.answer, here.tries) == ("Up.", 1)
    assert [each.next_model for each in await retries(client, outcome.task_id)] == ["main#2"]


async def test_a_fallback_s_wrong_key_does_not_end_a_task_but_the_first_model_s_does(client, host):
    main, spare = Provider(error=overloaded()), Provider("spare", ModelError("wrong key"))
    await host(Agent("a", [main.model, spare.model], retry=Retry(within=HOUR, first_delay=0.01)))
    task_id = await client.create("a", "Go")
    first = await until(client, task_id, "core/retry")
    await until(client, task_id, "core/retry", after=first.seq)
    main.error = None
    assert (await client.wait(task_id)).answer == "Up."
    main.error, spare.error = ModelError("no credit"), None
    assert (await client.run("a", "Go")).error == "llm_error: no credit"


@pytest.mark.parametrize(("models", "error"), [([], ValueError), (["openai:gpt-5", 3], TypeError)])
def test_a_list_of_models_is_checked_where_it_is_written(models, error):
    with pytest.raises(error, match="model"):
        Agent("a", models)


@pytest.mark.long
@on_a_set_clock
async def test_5000_tasks_sit_out_two_hours_and_come_back_spread_out(
    client, host, store_settings, monkeypatch
):
    # A slow machine would let the runner forget each task between two tries, and become slower still.
    monkeypatch.setattr("noeta_server.runner.pickup.monotonic", lambda: 0.0)
    clock, main = store_settings["clock"], Provider(error=overloaded(retry_after=60))
    await host(Agent("a", main.model), Agent("neighbour", Provider().model))
    config, ids = pb.TaskConfig(one_shot=True), []
    for _ in range(50):
        ids += await asyncio.gather(*(client.create("a", "Go", config=config) for _ in range(100)))

    async def settle():
        """The neighbour's task queues behind all that are due, and the last of those soon park too."""
        assert (await client.run("neighbour", "Go")).answer == "Up."
        while await client.tasks(statuses=["ready", "running"], limit=1):
            # Asking without a pause would take the event loop from the runner, which then claims less.
            await asyncio.sleep(0.1)

    for _ in range(4):
        await settle()
        clock.now += HOUR / 2
    await settle()
    parked_tasks = await client.tasks(agent="a", limit=None)
    assert {(task.status, task.runner_id) for task in parked_tasks} == {(pb.TASK_STATUS_WAITING, "")}
    assert (len(parked_tasks), main.tries) == (5_000, 25_000)
    each_second = Counter(int(task.wake_at) for task in parked_tasks)
    assert max(each_second.values()) < 500
    main.error = None
    clock.now += HOUR / 2
    await settle()
    assert {task.status for task in await client.tasks(agent="a", limit=None)} == {pb.TASK_STATUS_DONE}


async def test_quick_tries_take_few_of_a_runner_s_slots(client, host):
    await host(Agent("a", Provider(error=overloaded(retry_after=1.5)).model))
    ids = await asyncio.gather(*(client.create("a", "Go") for _ in range(40)))

    async def second_try_or_wait(task_id):
        failed = await until(client, task_id, "core/retry")
        async with aclosing(client.watch(task_id, after=failed.seq)) as log:
            return (await anext(log)).event.HasField("waiting")

    assert 0 < sum(await asyncio.gather(*map(second_try_or_wait, ids))) < 40
