"""A hand-off gives a task, with its id and its conversation, to another agent."""

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin
from tests.support.agents import Recording, spoken
from tests.support.waiting import Payments


def hand_off(agent):
    return call("hand_off", agent=agent)


async def test_the_other_agent_answers_that_turn_and_the_next(client, host, caplog):
    model = Recording([None, "Your bill is $5.", "You are welcome."])
    billing = Agent("billing", model, prompt="You do bills.", tools=[Payments().tool])
    await host(Agent("desk", ScriptedModel([hand_off("billing")]), prompt="You greet.", handoffs=[billing]))
    task_id = await client.create("desk", "My bill?")
    assert (await client.wait(task_id)).answer == "Your bill is $5."
    await client.send(task_id, "Thanks")
    assert (await client.wait(task_id)).answer == "You are welcome."
    first = model.requests[0]
    assert (first.system, [each.name for each in first.tools]) == ("You do bills.", ["pay"])
    assert spoken(first.messages) == ["My bill?", "hand_off()", "-> billing takes over from here."]
    assert [task.id for task in await client.tasks(agent="billing")] == [task_id]
    assert (await client.get(await client.fork(task_id))).agent == "billing"
    assert "taken over" not in caplog.text


async def test_it_waits_for_the_reply_s_other_calls_and_may_go_to_another_runner(client, host, noeta):
    mine, theirs = Payments(), Payments()
    script = [[hand_off("billing"), call("pay", amount=1)], call("pay", amount=2), hand_off("desk"), "Back."]
    await host(Agent("desk", ScriptedModel(script), tools=[mine.tool], handoffs=["billing"], on_edit="pin"))
    await host(Agent("billing", ScriptedModel(script), tools=[theirs.tool], handoffs=["desk"]))
    outcome = await client.run("desk", "Go")
    for agent in ("desk", "billing"):
        [request] = outcome.pending
        assert request.agent == agent
        await client.answer(request.task_id, request.request_id, "allow", always=True)
        outcome = await client.wait(request.task_id)
    assert (outcome.answer, mine.made, theirs.made) == ("Back.", [1], [2])
    assert (await noeta("verify"))[0] == 0


async def test_the_new_agent_s_plugins_fold_the_whole_log(client, host):
    class Inputs(Plugin):
        name, folds = "inputs", ("inbox",)

        def initial(self):
            return 0

        def reduce(self, state, record):
            return state + 1

        def before_model(self, view):
            view.end_turn(f"{view.task.agent} saw {view.state}")

    billing = Agent("billing", ScriptedModel([]), plugins=[Inputs()])
    await host(Agent("desk", ScriptedModel([hand_off("billing")]), handoffs=[billing]))
    assert (await client.run("desk", "Go")).answer == "billing saw 1"


@pytest.mark.parametrize(("target", "why"), [("nobody", "no runner has registered"), ("flow", "a workflow")])
async def test_a_hand_off_that_cannot_be_made_fails_only_the_turn(client, host, target, why):
    @workflow
    async def flow(ctx):
        return "Never."

    await host(Agent("desk", ScriptedModel([hand_off(target), "Still here."]), handoffs=[target]), flow)
    task_id = await client.create("desk", "Go")
    assert why in (await client.wait(task_id)).error
    await client.send(task_id, "Again")
    assert (await client.wait(task_id)).answer == "Still here."


async def test_agents_that_pass_a_task_back_and_forth_run_out_of_model_calls(client, host):
    pairs = ("a", "b"), ("b", "a")
    await host(*(Agent(me, ScriptedModel([hand_off(you)] * 9), handoffs=[you]) for me, you in pairs))
    assert (await client.run("a", "Go", config=pb.TaskConfig(max_turns=5))).reason == "max_turns"
