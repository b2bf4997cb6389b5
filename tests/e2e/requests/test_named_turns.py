"""A message with an id has a turn that can be followed, stopped and listed."""

import asyncio
import io
import json
import random

import httpx2
import pytest

from noeta_client import Outcome
from noeta_client import v1 as pb
from noeta_client.errors import DedupeConflict, InvalidRequest, TurnNotFound
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call
from tests.e2e.requests.test_ask import echo
from tests.support.agents import Gate, Recording, Stalling, read_text, spoken
from tests.support.data import problems
from tests.support.logs import names


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def store_settings(request):
    return {"db_url": request.getfixturevalue("postgres_url")} if request.param == "postgres" else {}


@pytest.fixture(autouse=True)
async def rows_follow_from_the_logs(client):
    yield
    assert await problems(client) == []


@tool(approval=True)
def pay() -> str:
    return "paid"


async def statuses(client, task=None, **where):
    turns = await client.turns(task, **where)
    return {turn.message_id: pb.TurnStatus.Name(turn.status).split("_")[-1].lower() for turn in turns}


async def test_each_turn_is_followed_alone_before_during_and_after(client, host):
    await host(echo)
    task = await client.create("echo", "first")

    async def followed(name):
        await client.send(task, name, message_id=name)
        return [item async for item in client.follow(task, message_id=name, live_text=True)]

    for name, items in zip("abcd", await asyncio.gather(*map(followed, "abcd")), strict=True):
        events = [each for each in items if isinstance(each, pb.Recorded)]
        assert sum(each.event.HasField("model_replied") for each in events) == 1
        assert f"You said {name}".startswith(
            "".join(each.text for each in items if isinstance(each, pb.LiveText))
        )
        assert (items[-1].turn_status, items[-1].answer) == ("done", f"You said {name}")
        assert [item async for item in client.follow(task, message_id=name)] == [*events, items[-1]]
        assert [item async for item in client.follow(task, events[1].seq, message_id=name)][:-1] == events[2:]
        assert [item async for item in client.follow(task, 10_000, message_id=name)] == [items[-1]]
        assert await client.wait(task, message_id=name) == items[-1]


async def test_a_watch_over_http_waits_out_an_approval_and_ends_with_the_turn(client, host, server, web):
    await host(Agent("a", ScriptedModel([call("pay"), "Paid."]), tools=[pay]))
    await client.send(task := await client.create("a"), "Pay", message_id="m")
    [asked] = (await client.wait(task)).pending
    url, headers = (
        f"{web.url}/v1/tasks/{task}/watch?message_id=m",
        {"authorization": f"Bearer {server.token}"},
    )
    async with httpx2.AsyncClient(headers=headers, timeout=None) as http, http.stream("GET", url) as response:
        await client.answer(task, asked.request_id, "allow")
        *_, name, data = (await response.aread()).strip().splitlines()
    outcome = json.loads(data.removeprefix(b"data: "))
    assert (name, outcome["turn_status"], outcome["answer"]) == (b"event: outcome", "done", "Paid.")


async def test_the_id_is_the_dedupe_key(client, host):
    await host(echo)
    task = await client.create("echo")
    assert [(await client.send(task, "hi", message_id="m")).repeat for _ in range(2)] == [False, True]
    with pytest.raises(DedupeConflict):
        await client.send(task, "other", message_id="m")
    with pytest.raises(InvalidRequest, match="not both"):
        await client.send(task, "hi", message_id="m", dedupe_key="k")
    for act in (client.wait, client.cancel):
        with pytest.raises(TurnNotFound, match="'other'"):
            await act(task, message_id="other")
    with pytest.raises(InvalidRequest, match="task_id"):
        await client.turns(message_id="m")
    with pytest.raises(InvalidRequest, match="withdraw"):
        await client.post(task, {"kind": "withdraw", "inbox_seq": 1})


async def test_stopping_a_queued_turn_leaves_the_running_one_alone(client, host):
    gate, model = Gate(), Recording([call("hold"), "One.", "Three."])
    await host(Agent("a", model, tools=[gate.tool]))
    task = await client.create("a")
    for name in ("one", "two", "three"):
        await client.send(task, name, message_id=name)
    await gate.entered.wait()
    watching = asyncio.create_task(client.wait(task, message_id="two"))
    await client.cancel(task, message_id="two")
    assert await statuses(client, task) == {"one": "running", "two": "stopped", "three": "queued"}
    assert (await client.wait(task, message_id="two")).turn_status == "stopped"
    gate.open()
    assert (await watching).turn_status == "stopped"
    assert (await client.wait(task, message_id="three")).answer == "Three."
    assert spoken(model.requests[-1].messages) == ["one", "hold()", "-> hold finished", "One.", "three"]


async def test_a_message_withdrawn_before_any_runner_comes_starts_nothing(client, host):
    model = Recording(["Two."])
    await host(Agent("a", model))
    task = await client.create("a", queue="later")
    for name in ("one", "two"):
        await client.send(task, name, message_id=name)
    await client.cancel(task, message_id="one")
    await host(Agent("a", model), queues=("later",))
    assert (await client.wait(task, message_id="two")).answer == "Two."
    assert (len(model.requests), await statuses(client, task)) == (1, {"one": "stopped", "two": "done"})


async def test_a_stop_takes_only_its_own_turn(client, host):
    model = Stalling()
    await host(Agent("a", model))
    task = await client.create("a")
    await client.send(task, "one", message_id="one")
    await client.send(task, "two", message_id="two")
    updates = client.follow(task, message_id="one", live_text=True)
    await read_text(updates, "Once upon")
    await asyncio.gather(*(client.cancel(task, message_id="one") for _ in range(3)))
    outcome = [item async for item in updates][-1]
    assert (outcome.turn_status, outcome.answer) == ("stopped", "Once upon")
    await client.cancel(task, message_id="one")
    assert (await client.wait(task, message_id="two")).answer == "Done."
    assert await statuses(client, task) == {"one": "stopped", "two": "done"}
    assert names(await client.events(task)).count("core/turn_stopped") == 1


@pytest.mark.parametrize("seed", range(2))
async def test_stops_at_any_moment_reach_only_their_own_turns(client, host, seed):
    chance, asked = random.Random(seed), []

    def script(request):
        said = [text for text in spoken(request.messages) if text.startswith("m")][-1]
        asked.append(said)
        return f"Answer to {said}" if spoken(request.messages)[-1] == "-> noted" else call("note")

    await host(Agent("a", ScriptedModel(script), tools=[tool(lambda: "noted", name="note")]))
    task = await client.create("a")

    async def converse(name, reads_before_stop):
        await client.send(task, name, message_id=name)
        if reads_before_stop is not None:
            for _ in range(reads_before_stop):
                await client.get(task)
            await client.cancel(task, message_id=name)
        return await client.wait(task, message_id=name)

    plan = {f"m{n}": chance.choice([None, chance.randrange(30)]) for n in range(12)}
    outcomes = dict(zip(plan, await asyncio.gather(*map(converse, plan, plan.values())), strict=True))
    await client.wait(task)
    assert await statuses(client, task) == {name: each.turn_status for name, each in outcomes.items()}
    for turn in await client.turns(task):
        name, outcome = turn.message_id, outcomes[turn.message_id]
        if plan[name] is None or outcome.turn_status != "stopped":
            assert (outcome.turn_status, outcome.answer) == ("done", f"Answer to {name}")
        assert turn.first_seq or name not in asked


async def test_a_run_that_is_not_one_shot_gives_its_answer_to_its_named_message(client, host):
    @workflow
    async def shout(ctx, text):
        return text.upper()

    await host(shout)
    await client.send(task := await client.create("shout"), "hi", message_id="m")
    await client.wait(task)
    outcome = await client.wait(task, message_id="m")
    assert (outcome.turn_status, outcome.answer) == ("done", "HI")


async def test_a_descendants_approval_holds_up_its_turn_and_those_behind(client, host):
    clerk = Agent("clerk", ScriptedModel([call("pay"), "Paid."]), tools=[pay])
    script = [call("delegate", agent="clerk", task="Pay"), "One.", "Two."]
    await host(Agent("boss", ScriptedModel(script), subagents=[clerk]))
    task = await client.create("boss")
    for name in ("one", "two"):
        await client.send(task, name, message_id=name)
    one, two = [await client.wait(task, message_id=name) for name in ("one", "two")]
    assert (one.turn_status, two.turn_status, two.pending) == ("asking", "queued", one.pending)
    assert await statuses(client, statuses=["asking"]) == {"one": "asking"}
    await client.answer(one.pending[0].task_id, one.pending[0].request_id, "allow")
    assert (await client.wait(task, message_id="two")).answer == "Two."


async def test_turns_close_with_their_task(client, host):
    await host(Agent("a", ScriptedModel([call("pay")]), tools=[pay]))
    task = await client.create("a")
    for name in ("one", "two"):
        await client.send(task, name, message_id=name)
    await client.wait(task)
    await client.cancel(task)
    assert {(await client.wait(task, message_id=name)).turn_status for name in ("one", "two")} == {"stopped"}
    assert await statuses(client, task) == {"one": "stopped", "two": "stopped"}


async def test_a_run_is_one_turn_with_its_successors(client, host, wire):
    @workflow
    async def count(ctx, n: int):
        if n < 2:
            await ctx.continue_as_new(n + 1)
        return str(await ctx.approval("Go on?"))

    await host(count)
    say = pb.Say(message=pb.Message(content=[pb.Block(text="0")]), message_id="m")
    request = pb.CreateRequest(agent="count", say=say, config=pb.TaskConfig(one_shot=True))
    store = wire.store
    for stop, status in ((False, "done"), (True, "stopped")):
        [task] = [each.accepted.task_id async for each in store.Create(request)]
        *_, held = [item async for item in client.follow(task, message_id="m")]
        assert (held.turn_status, await statuses(client, task)) == ("asking", {"m": "asking"})
        [asked] = held.pending
        await (
            client.cancel(task, message_id="m")
            if stop
            else client.answer(asked.task_id, asked.request_id, "allow")
        )
        assert (await client.wait(task, message_id="m")).turn_status == status
        assert await statuses(client, task) == {"m": status}


async def test_turns_are_paged_counted_exported_and_deleted(client, host, wire):
    await host(echo)
    tasks = [await client.create("echo", labels={"side": side}) for side in "ab"]
    for n in range(6):
        await client.send(tasks[n % 2], "hi", message_id=str(n))
        assert isinstance(await client.wait(tasks[n % 2], message_id=str(n)), Outcome)
    store, request = (
        wire.store,
        pb.ListTurnsRequest(labels={"side": "a"}, page_size=2, count=True),
    )
    first = await store.ListTurns(request)
    request.page_token = first.next_page_token
    second = await store.ListTurns(request)
    assert [turn.message_id for turn in [*first.turns, *second.turns]] == ["4", "2", "0"]
    assert (first.total, second.total, second.next_page_token) == (3, 3, "")

    before = await client.turns(tasks[0])
    file = io.BytesIO(b"".join([chunk async for chunk in client.export(tasks[0])]))
    await client.cancel(tasks[0])
    await client.wait(tasks[0])
    await client.delete(tasks[0])
    assert set(await statuses(client)) == {"1", "3", "5"}
    await client.import_file(file)
    assert await client.turns(tasks[0]) == before
