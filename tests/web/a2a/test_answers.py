"""Approvals and questions. No message may approve a call that its sender has not seen."""

import asyncio

import pytest
from a2a.utils.errors import A2AError, InvalidParamsError, UnsupportedOperationError

from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins.questions import Questions
from tests.support.a2a_messages import OVER_BOTH, answer, get, requests, send, state, words

pytestmark = OVER_BOTH


@pytest.fixture
def paid():
    return []


@pytest.fixture
def payer(host, connect, paid):
    """`await payer(*script)` hosts an agent that can pay, and returns a client for it or for its boss."""

    @tool(approval=True)
    def pay(amount: int) -> str:
        paid.append(amount)
        return "paid"

    async def start(*script, delegated=False):
        agent = Agent("payer", ScriptedModel([*script, "Paid."]), tools=[pay], plugins=[Questions()])
        if delegated:
            model = ScriptedModel([call("delegate", agent="payer", task="Pay"), "Paid."])
            agent = Agent("boss", model, subagents=[agent])
        await host(agent)
        return await connect(agent.name, streaming=False)

    return start


def pays(*amounts):
    return [call("pay", amount=amount) for amount in amounts]


def allow(request, **more):
    return {"request": request["request"], "decision": "allow", **more}


async def test_only_a_plain_yes_approves(payer, paid):
    peer = await payer(*pays(1))
    task = await send(peer, "Pay")
    assert 'pay with {"amount":1}' in words(task)
    [request] = requests(task)
    for unclear in (
        ["yes, but only half"],
        ["yes?"],
        ["not yes"],
        ["yes no"],
        ["yes", "no"],
        [""],
        ["no", allow(request)],
        [{"decision": "allow"}],
        [{"request": request["request"]}],
        [allow(request, argument={"amount": 0})],
    ):
        with pytest.raises(A2AError):
            await send(peer, *unclear, to=task)
    with pytest.raises(InvalidParamsError, match="contextId"):
        await send(peer, "yes", to=task, context="other")
    assert (await get(peer, task), paid) == (task, [])
    done = await send(peer, " YES. ", to=task, id="m")
    assert (done.id, answer(done), paid) == (task.id, "Paid.", [1])
    assert await send(peer, " YES. ", to=task, id="m") == done

    denied = await send(peer, "No", to=await send(peer, "Pay"))
    assert (state(denied), paid) == ("completed", [1])


@pytest.mark.parametrize("delegated", [False, True])
async def test_a_resent_or_late_yes_does_not_approve_the_next_call(payer, paid, delegated):
    peer = await payer(*pays(1, 2, 3), delegated=delegated)
    first = await send(peer, "Pay")
    second, *resent = await asyncio.gather(*(send(peer, "yes", to=first, id="m") for _ in range(3)))
    assert resent == [second, second] and await send(peer, "yes", to=first, id="m") == second
    with pytest.raises(InvalidParamsError, match="other requests"):
        await send(peer, "yes", to=first)
    with pytest.raises(UnsupportedOperationError, match="no open request"):
        await send(peer, allow(requests(first)[0]), to=first)
    with pytest.raises(InvalidParamsError, match="another request"):
        await send(peer, allow(requests(second)[0]), to=first, id="m")
    assert (paid, requests(second)[0]["arguments"]) == ([1], {"amount": 2})

    as_shown = words(second).split('Reply "')[1].split('"')[0]
    third = await send(peer, as_shown, to=first, id="n")
    assert await send(peer, as_shown, to=first, id="n") == third
    assert (paid, state(third)) == ([1, 2], "input_required")


async def test_racing_callers_approve_one_call_between_them(payer, paid):
    peer = await payer(*pays(1, 2))
    task = await send(peer, "Pay")
    ends = await asyncio.gather(*(send(peer, "yes", to=task) for _ in range(6)), return_exceptions=True)
    assert sum(isinstance(each, A2AError) for each in ends) == 5
    assert (paid, requests(await get(peer, task))[0]["arguments"]) == ([1], {"amount": 2})


async def test_the_console_and_other_callers_answer_the_same_requests(payer, paid, http, connect):
    peer = await payer(*pays(1, 2))
    task = await send(peer, "Pay", id="m")

    async def in_console():
        return (await http.get("/v1/pending")).json().get("requests", [])

    [asked] = await in_console()
    body = {"kind": "answer", "request_id": asked["request_id"], "decision": "allow"}
    (await http.post(f"/v1/tasks/{asked['task_id']}/inbox", json=body)).raise_for_status()
    second = await send(peer, "Pay", id="m")
    for lost in ("yes", allow(requests(task)[0])):
        with pytest.raises((InvalidParamsError, UnsupportedOperationError)):
            await send(peer, lost, to=task)
    assert [each["input"] for each in await in_console()] == [{"amount": 2}]
    done = await send(await connect("payer"), allow(requests(second)[0]), to=task)
    assert (answer(done), paid, await in_console()) == ("Paid.", [1, 2], [])


async def test_several_requests_edits_and_always(payer, paid):
    peer = await payer(pays(1, 2), *pays(3, 4))
    task, other = await send(peer, "Pay"), await send(peer, "Pay")
    one, two = requests(task)
    with pytest.raises(InvalidParamsError, match="which request"):
        await send(peer, "yes", to=task)
    with pytest.raises(UnsupportedOperationError):
        await send(peer, allow(one), allow(requests(other)[0]), to=task)
    assert requests(await get(peer, task)) == [one, two]
    [three] = requests(await send(peer, allow(one, arguments={"amount": 7}), allow(two), to=task))
    assert answer(await send(peer, allow(three, always=True), to=task)) == "Paid."
    assert sorted(paid) == [2, 3, 4, 7]


async def test_questions_take_text_or_data_and_a_resend_answers_no_other(payer, client):
    colour = {"id": "c", "question": "Which colour?", "options": [{"label": "Red"}, {"label": "Blue"}]}
    city, day = ({"id": id, "question": f"Which {id}?"} for id in ("city", "day"))
    peer = await payer(*(call("ask_user", questions=each) for each in ([colour], [city], [city, day])))
    task = await send(peer, "Ask")
    assert words(task) == "payer asks: Which colour?\n  1. Red\n  2. Blue"
    for _ in range(2):
        assert words(await send(peer, "blue", to=task, id="m")) == "payer asks: Which city?"
    [both] = requests(await send(peer, "Oslo", to=task))
    with pytest.raises(InvalidParamsError, match="several questions"):
        await send(peer, "Oslo", to=task)
    answers = {each["id"]: {"other": "any"} for each in both["questions"]}
    assert state(await send(peer, {"request": both["request"], "answers": answers}, to=task)) == "completed"
    events = await client.events(task.id.partition(":")[0])
    given = [item.body.answer.data_json for each in events for item in each.event.input_taken.items]
    assert given[1:3] == ['{"answers":{"c":{"selected":["Blue"]}}}', '{"answers":{"city":{"other":"Oslo"}}}']


async def test_a_run_asks_across_its_successors(host, connect):
    @workflow
    async def count(ctx, n: int):
        await ctx.approval(f"Go on from {n}?")
        if n < 1:
            await ctx.continue_as_new(n + 1)
        return "Counted."

    await host(count)
    peer = await connect("count")
    task = await send(peer, "0")
    for _ in range(2):
        later = await send(peer, "yes", to=task, id="m")
        assert "Go on from 1?" in words(later)
    with pytest.raises(InvalidParamsError):
        await send(peer, "yes", to=task)
    as_shown = words(later).split('Reply "')[1].split('"')[0]
    for _ in range(2):
        assert answer(await send(peer, as_shown, to=task, id="n")) == "Counted."
