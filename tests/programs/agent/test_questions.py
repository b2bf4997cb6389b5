import json

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Questions
from tests.support.agents import Gate, Recording, results, spoken, until
from tests.support.waiting import ASK, COLOUR, RED, Payments, asked, delegate, waits


@pytest.fixture
def start(client, host):
    async def start(script, **config):
        model = Recording(script)
        await host(Agent("a", model, plugins=[Questions()]))
        return model, await client.create("a", "Paint", config=config)

    return start


async def test_the_answers_become_the_result_of_the_call(client, start):
    rooms = {"id": "rooms", "question": "Where?", "options": [{"label": "hall"}, {"label": "attic"}]}
    questions = [COLOUR, rooms | {"multiSelect": True}, {"id": "when", "question": "When?"}]
    model, task_id = await start([call("ask_user", questions=questions), "Painted."])
    [request] = await asked(client, task_id)
    assert (request.on, request.prompt) == (pb.WAIT_ON_QUESTION, "Which colour? Where? When?")
    assert [each["id"] for each in json.loads(request.detail_json)["questions"]] == [
        "colour",
        "rooms",
        "when",
    ]
    answers = RED["answers"] | {"rooms": {"selected": ["hall", "attic"]}, "when": {"other": "Mañana"}}
    await client.answer(task_id, request.request_id, data={"answers": answers})
    assert (await client.wait(task_id)).answer == "Painted."
    heard = spoken(model.requests[-1].messages)[-1]
    assert all(word in heard for word in ("red", "hall", "attic", "Mañana")) and "blue" not in heard


async def test_an_answer_that_does_not_fit_is_refused_and_the_question_stays_open(client, start):
    _, task_id = await start([ASK, "Painted."])
    [request] = await asked(client, task_id)
    for data, complaint in [
        (None, "an answer to a question is"),
        ("red", "an answer to a question is"),
        ({"answers": {}}, "needs `selected` or `other`"),
        ({"answers": {"colour": {"other": " "}}}, "needs `selected` or `other`"),
        ({"answers": {"colour": {"selected": ["green"]}}}, "no option 'green'"),
        ({"answers": {"colour": {"selected": ["red", "blue"]}}}, "takes one option"),
        ({"answers": {"size": {"other": "big"}}}, "no question has the id 'size'"),
    ]:
        with pytest.raises(errors.InvalidRequest, match=complaint):
            await client.answer(task_id, request.request_id, data=data)
    assert await client.pending(task_id) == [request]
    await client.answer(task_id, request.request_id, data=RED)
    assert (await client.answer(task_id, request.request_id, data=RED)).repeat
    with pytest.raises(errors.AlreadyAnswered):
        await client.answer(task_id, request.request_id, data={"answers": {"colour": {"other": "teal"}}})
    assert (await client.wait(task_id)).answer == "Painted."


async def test_a_person_may_decline_to_answer(client, start):
    model, task_id = await start([ASK, "I will pick."])
    [request] = await asked(client, task_id)
    await client.answer(task_id, request.request_id, "deny", data={"message": "You pick."})
    assert (await client.wait(task_id)).answer == "I will pick."
    heard = spoken(model.requests[-1].messages)[-1]
    assert "declined" in heard and "You pick." in heard


@pytest.mark.parametrize("questions", [[], [COLOUR, COLOUR], [{"id": "x"}]])
async def test_malformed_questions_are_an_error_for_the_model(client, start, questions):
    _, task_id = await start([call("ask_user", questions=questions), "Sorry."])
    assert (await client.wait(task_id)).answer == "Sorry."
    [finished] = results(await client.events(task_id))
    assert finished.result.is_error


async def test_two_calls_are_listed_together_and_answered_in_any_order(client, start):
    _, task_id = await start([[ASK, ASK], "Painted."])
    first, second = await asked(client, task_id)
    await client.answer(task_id, second.request_id, data=RED)
    assert list(await asked(client, task_id)) == [first]
    await client.answer(task_id, first.request_id, data=RED)
    assert (await client.wait(task_id)).answer == "Painted."


async def test_an_unattended_question_fails_the_turn_and_leaves_nothing_open(client, start):
    _, task_id = await start([ASK], unattended=True)
    outcome = await client.wait(task_id)
    assert outcome.error.startswith("needs_human") and await client.pending() == []


async def test_a_mixed_wait_reports_approval_then_question_then_children(client, host):
    gate = Gate()
    child = Agent("child", ScriptedModel([call("hold"), "Held."]), tools=[gate.tool])
    model = ScriptedModel([[delegate("child"), ASK, call("pay", amount=1)], "Done."])
    await host(Agent("a", model, tools=[Payments().tool], plugins=[Questions()], subagents=[child]))
    task_id = await client.create("a", "Go")
    question, approval = await asked(client, task_id)
    assert (await client.get(task_id)).waiting_on == pb.WAIT_ON_APPROVAL
    await client.answer(task_id, approval.request_id, "allow")
    assert list(await asked(client, task_id)) == [question]
    last_seq = (await client.get(task_id)).last_seq
    await client.answer(task_id, question.request_id, data=RED)
    await until(client, task_id, "Waiting", last_seq)
    gate.open()
    assert (await client.wait(task_id)).answer == "Done."
    assert waits(await client.events(task_id)) == ["approval", "question", "children", "input"]


async def test_pending_lists_a_task_a_tree_or_the_namespace(client, host):
    child = Agent("child", ScriptedModel([ASK]), plugins=[Questions()])
    model = ScriptedModel([[delegate("child"), ASK]])
    await host(Agent("a", model, plugins=[Questions()], subagents=[child]))
    root, other = await client.create("a", "Go"), await client.create("child", "Go")
    await until(client, root, "Waiting")
    [spawned] = await client.tasks(parent_id=root)
    await asked(client, spawned.id)
    await asked(client, other)

    async def askers(*task_id, **options):
        return {each.task_id for each in await client.pending(*task_id, **options)}

    assert await askers(root, own_only=True) == {root}
    assert await askers(spawned.id) == {spawned.id}
    assert await askers(root) == {root, spawned.id}
    assert await askers() == {root, spawned.id, other}
