import re

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract.limits import TREE_DEPTH, TREE_SPAWNS
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from tests.support.agents import Gate, Recording, Stalling, results, spoken, until
from tests.support.waiting import Payments, asked, delegate, waits

PAY = call("pay", amount=5)


def parent_of(child, script):
    return Agent("parent", Recording(script), subagents=[child])


def holding(gate, name="child"):
    return Agent(name, ScriptedModel([call(gate.tool.name), f"{name} held."]), tools=[gate.tool])


def heard(agent):
    return spoken(agent.model.requests[-1].messages)


def child_id_in(request):
    return re.search("[0-9a-f]{32}", "\n".join(spoken(request.messages)))[0]


async def test_a_foreground_child_sees_only_its_task_and_its_answer_is_the_result(client, host):
    child = Agent("child", Recording(["Paris."]), description="Knows capitals.")
    parent = parent_of(child, [delegate("child", "Capital of France?"), "It is Paris."])
    await host(parent)
    outcome = await client.run("parent", "Secret")
    assert (outcome.status, outcome.answer) == ("done", "It is Paris.")
    assert heard(child) == ["Capital of France?"] and "Paris." in heard(parent)[-1]
    assert any("child: Knows capitals." in spec.description for spec in parent.model.requests[0].tools)
    [task] = await client.tasks(parent_id=outcome.task_id)
    assert (task.status, task.root_id) == (pb.TASK_STATUS_DONE, outcome.task_id)


async def test_the_children_of_one_reply_run_side_by_side_and_report_in_call_order(client, host):
    slow, fast = Gate("slow"), Gate("fast")
    model = Recording([[delegate("one"), delegate("two")], "Done."])
    await host(Agent("parent", model, subagents=[holding(slow, "one"), holding(fast, "two")]))
    task_id = await client.create("parent", "Go")
    await slow.entered.wait()
    await fast.entered.wait()
    fast.open()
    await until(client, task_id, "ToolFinished")
    slow.open()
    assert (await client.wait(task_id)).answer == "Done."
    assert re.findall(r"\w+ held", spoken(model.requests[-1].messages)[-1]) == ["one held", "two held"]


async def test_a_waiting_parent_frees_its_place_for_the_child(client, host):
    await host(parent_of(Agent("child", ScriptedModel(["Hi."])), [delegate("child"), "Done."]), concurrency=1)
    assert (await client.run("parent", "Go")).answer == "Done."


async def test_a_failed_child_is_an_error_result(client, host):
    await host(parent := parent_of(Agent("child", ScriptedModel([])), [delegate("child"), "It failed."]))
    outcome = await client.run("parent", "Go")
    assert outcome.status == "done" and results(await client.events(outcome.task_id))[0].result.is_error
    assert "script ran out" in heard(parent)[-1]


async def test_a_one_shot_parent_outlives_its_background_child_and_hears_its_report(client, host):
    gate = Gate()
    await host(parent := parent_of(holding(gate), [delegate("child", background=True), "Started.", "Heard."]))
    task_id = await client.create("parent", "Go", config={"one_shot": True})
    await until(client, task_id, "Waiting")
    gate.open()
    outcome = await client.wait(task_id)
    assert (outcome.status, outcome.answer) == ("done", "Heard.") and "child held." in heard(parent)[-1]
    assert waits(await client.events(task_id))[0] == "children"


async def test_a_parent_can_message_its_background_child(client, host):
    child = Agent("child", Recording([PAY, "Paid."]), tools=[Payments().tool])

    def script(request):
        if request.replies == 2:
            return call("message_agent", task_id=child_id_in(request), text="Use euros.")
        return "Fine." if request.replies else delegate("child", background=True)

    await host(parent_of(child, script))
    task_id = await client.create("parent", "Go")
    await until(client, task_id, "Waiting")
    [task] = await client.tasks(parent_id=task_id)
    [request] = await asked(client, task.id)
    await client.send(task_id, "Tell it")
    await client.wait(task_id)
    await client.answer(task.id, request.request_id, "allow")
    assert (await client.wait(task.id)).status == "done" and heard(child)[-1] == "Use euros."


async def test_hand_back_ends_a_child_and_is_offered_only_to_children(client, host):
    child = Agent(
        "child", Recording(lambda request: call("hand_back", answer="42") if request.tools else "No.")
    )
    await host(parent := parent_of(child, [delegate("child"), "Done."]))
    await client.run("parent", "Go")
    assert heard(parent)[-1].startswith("-> 42") and len(child.model.requests) == 1
    assert (await client.run("child", "Go")).answer == "No."


async def test_resume_continues_the_conversation_of_an_ended_child(client, host):
    child = Agent("child", Recording(["Paris.", "Two million."]))

    def script(request):
        if request.replies == 1:
            return delegate("child", "How many live there?", resume=child_id_in(request))
        return "Done." if request.replies else delegate("child", "Capital?")

    await host(parent := parent_of(child, script))
    assert (await client.run("parent", "Go")).answer == "Done."
    assert (
        heard(child) == ["Capital?", "Paris.", "How many live there?"] and "Two million." in heard(parent)[-1]
    )


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        (delegate("parent"), "no agent 'parent'"),
        (delegate("unhosted"), "No runner has registered"),
        (delegate("unhosted", " "), "empty"),
        (delegate("unhosted", resume="0" * 32), "not a task that you gave"),
        (call("message_agent", task_id="0" * 32, text="Hi"), "no running task"),
    ],
)
async def test_a_mistaken_call_is_an_error_result_and_creates_nothing(client, host, bad, complaint):
    await host(parent := parent_of("unhosted", [bad, "Sorry."]))
    assert (await client.run("parent", "Go")).status == "done"
    assert complaint in heard(parent)[-1] and len(await client.tasks()) == 1


async def test_a_child_inherits_cwd_unattended_and_the_queue(client, host, tmp_path):
    (tmp_path / "sub").mkdir()
    child = Agent("child", ScriptedModel([PAY]), tools=[Payments().tool])
    await host(parent := parent_of(child, [delegate("child"), "Done."]), queues=["gpu"])
    config = {"cwd": "sub", "unattended": True, "effort": "high"}
    outcome = await client.run("parent", "Go", config=config, queue="gpu")
    [task] = await client.tasks(parent_id=outcome.task_id)
    created = (await client.events(task.id))[0].event.task_created
    assert (created.queue, created.config) == (
        "gpu",
        pb.TaskConfig(cwd="sub", unattended=True, one_shot=True),
    )
    assert "needs_human" in heard(parent)[-1]


async def test_the_request_of_a_grandchild_shows_on_the_root(client, host):
    payments = Payments()
    leaf = Agent("leaf", ScriptedModel([PAY, "Paid."]), tools=[payments.tool])
    middle = Agent("middle", ScriptedModel([delegate("leaf"), "Relayed."]), subagents=[leaf])
    await host(parent_of(middle, [delegate("middle"), "Done."]))
    outcome = await client.run("parent", "Go")
    [request] = outcome.pending
    assert (outcome.status, request.agent, request.root_id) == ("waiting", "leaf", outcome.task_id)
    await client.answer(request.task_id, request.request_id, "allow")
    assert (await client.wait(outcome.task_id)).answer == "Done." and payments.made == [5]


@pytest.mark.parametrize("background", [False, True])
async def test_cancel_stops_a_grandchild_in_the_middle_of_its_stream(client, host, background):
    model = Stalling()
    script = ScriptedModel([delegate("leaf", background=background), "Started."])
    await host(parent_of(Agent("middle", script, subagents=[Agent("leaf", model)]), [delegate("middle")]))
    task_id = await client.create("parent", "Go")
    await model.entered.wait()
    await client.cancel(task_id, "Enough")
    await model.interrupted.wait()
    tree = await client.tasks(root_id=task_id)
    assert [(await client.wait(task.id)).status for task in tree] == ["cancelled"] * 3


async def test_stopping_a_turn_cancels_foreground_children_and_spares_background_ones(client, host):
    front, back = Gate("front"), Gate("back")
    model = ScriptedModel([[delegate("back", background=True), delegate("front")], "Heard."])
    await host(Agent("parent", model, subagents=[holding(front, "front"), holding(back, "back")]))
    task_id = await client.create("parent", "Go")
    await front.entered.wait()
    await until(client, task_id, "Waiting")
    await client.cancel(task_id, turn_only=True)
    await front.left.wait()
    back.open()
    ends = {task.agent: (await client.wait(task.id)).status for task in await client.tasks(parent_id=task_id)}
    assert ends == {"front": "cancelled", "back": "done"}
    assert (await client.wait(task_id)).answer == "Heard."


async def test_a_parent_that_fails_takes_its_children_with_it(client, host):
    await host(parent_of(holding(Gate()), [delegate("child", background=True)]))
    outcome = await client.run("parent", "Go")
    [task] = await client.tasks(parent_id=outcome.task_id)
    assert (outcome.status, (await client.wait(task.id)).status) == ("failed", "cancelled")


async def test_cancelling_a_child_leaves_its_parent_running(client, host):
    gate = Gate()
    await host(parent := parent_of(holding(gate), [delegate("child"), "Never mind."]))
    task_id = await client.create("parent", "Go")
    await gate.entered.wait()
    [task] = await client.tasks(parent_id=task_id)
    await client.cancel(task.id, "Wrong track")
    assert (await client.wait(task_id)).answer == "Never mind." and "Wrong track" in heard(parent)[-1]


@pytest.mark.parametrize(
    ("width", "spawned", "complaint"), [(1, TREE_DEPTH, "nest only"), (5, TREE_SPAWNS, "spawn only")]
)
async def test_agents_that_all_delegate_stop_at_the_caps(client, host, width, spawned, complaint):
    await host(Agent("a", ScriptedModel([[delegate("a")] * width, "Done."]), subagents=["a"]))
    outcome = await client.run("a", "Go")
    tree = await client.tasks(root_id=outcome.task_id, limit=None)
    assert len(tree) == 1 + spawned and {task.status for task in tree} == {pb.TASK_STATUS_DONE}
    texts = [text_of(each.result.content) for task in tree for each in results(await client.events(task.id))]
    assert any(complaint in text for text in texts)
