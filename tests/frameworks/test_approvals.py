"""Calls that wait for a person."""

import pytest

from noeta_client import v1 as pb
from tests.support.agents import until


async def test_a_call_waits_with_no_runner_and_then_runs_once(client, deploy, desk, provider, shop):
    await deploy(desk(approval=["pay"]))
    task = await client.create("desk", "look:1 | pay:2")
    [request] = (await client.wait(task)).pending
    assert (request.tool, request.input_json.replace(" ", "")) == ("pay", '{"n":2}')
    assert (await client.get(task)).status == pb.TASK_STATUS_WAITING and ("pay", 2) not in shop.starts
    await deploy(desk(approval=["pay"]))
    await client.answer(task, request.request_id, "allow")
    assert (await client.wait(task)).answer == "1: saw 1; paid 2"
    assert set(shop.starts.values()) == {1} and len(provider.requests) == 3


async def test_each_call_gets_its_own_decision(client, host, desk, shop):
    await host(desk(approval=["pay"]))
    task = await client.create("desk", "pay:1 pay:2 pay:3")
    requests = sorted((await client.wait(task)).pending, key=lambda each: each.input_json)
    await client.answer(task, requests[0].request_id, "deny", data={"message": "too much"})
    await client.answer(task, requests[1].request_id, "allow", arguments={"n": 20})
    assert len((await client.wait(task)).pending) == 1
    await client.answer(task, requests[2].request_id, "allow")
    denied, *paid = (await client.wait(task)).answer.split("; ")
    assert "declined" in denied and "too much" in denied
    assert [each.splitlines()[0] for each in paid] == ["paid 20", "paid 3"]
    assert shop.starts == {("pay", 20): 1, ("pay", 3): 1}


async def test_a_request_can_be_answered_while_another_call_runs(client, host, desk, shop):
    await host(desk(approval=["pay"]))
    task = await client.create("desk", "hold:1 pay:2")
    await until(client, task, "Waiting")
    [request] = await client.pending(task)
    await client.answer(task, request.request_id, "allow")
    await until(client, task, "ToolFinished")
    shop.open.set()
    assert (await client.wait(task)).answer == "1: held 1; paid 2"


async def test_an_unattended_task_fails_where_it_would_wait(client, host, desk, shop):
    await host(desk(approval=["pay"]))
    outcome = await client.run("desk", "pay:1", config={"unattended": True})
    assert outcome.reason == "needs_human" and not shop.starts


async def test_an_approved_call_whose_tool_is_gone_blocks_until_it_is_back(client, deploy, desk, shop):
    await deploy(desk(approval=["pay"]))
    task = await client.create("desk", "pay:1")
    [request] = (await client.wait(task)).pending
    await deploy(desk(shop.tools[1:]))
    await client.answer(task, request.request_id, "allow")
    assert (await client.wait(task)).blocked
    await deploy(desk(approval=["pay"]))
    await until(client, task, "ToolFinished")
    assert (await client.wait(task)).answer == "1: paid 1"


@pytest.mark.parametrize("option", ["approval", "retry_safe", "read_only"])
def test_a_name_that_is_no_tool_s_is_refused(desk, option):
    with pytest.raises(ValueError, match=f"{option}= names 'Pay'.*did you mean pay"):
        desk(**{option: ["Pay"]})
    with pytest.raises(TypeError, match="a list"):
        desk(**{option: "pay"})


async def test_a_mistyped_edit_is_asked_about_again(client, host, desk, shop):
    await host(desk(approval=["pay"]))
    task = await client.create("desk", "pay:900")
    for edit, words in (
        ({"m": 40}, "Allow"),
        ({"n": "forty"}, "no argument 'm'"),
        ({"n": 40}, "stay a number"),
    ):
        [request] = (await client.wait(task)).pending
        assert words in request.prompt and not shop.starts
        await client.answer(task, request.request_id, "allow", arguments=edit)
    assert "paid 40" in (await client.wait(task)).answer and shop.starts == {("pay", 40): 1}


@pytest.mark.long
async def test_no_fork_makes_a_call_that_its_source_had_asked_for(client, host, desk, shop):
    await host(desk(approval=["pay"]))
    task = await client.create("desk", "pay:1")
    [request] = (await client.wait(task)).pending
    await client.answer(task, request.request_id, "allow")
    last = (await client.wait(task)).last_seq
    for seq in range((await until(client, task, "ModelReplied")).seq, last):
        for text in None, "hi":
            assert not (await client.wait(await client.fork(task, text, through=seq))).error
            assert shop.starts == {("pay", 1): 1}, (seq, text)
