"""A reviewer allows a call with other arguments."""

from dataclasses import dataclass

import pytest

from noeta_client import Client
from noeta_client import v1 as pb
from noeta_client.contract.text import from_json
from noeta_client.errors import InvalidRequest
from noeta_server import Agent, tool, workflow
from noeta_server.models import call
from noeta_server.plugins import Questions
from noeta_server.sdk.plugin import Deny, Plugin, Rewrite
from tests.support.agents import Gate, Recording, spoken
from tests.support.waiting import ASK, asked, until_taken


@dataclass
class Refund:
    cents: int
    order: str = ""


class Caps(Plugin):
    name = "caps"

    async def before_tool(self, ctx, use):
        cents = from_json(use.input_json)["refund"]["cents"]
        if cents == 13:
            return Rewrite({"refund": {"cents": 14}})
        return Deny("too much") if cents > 9000 else None


class Desk:
    def __init__(self, gate=None):
        self.made = []

        @tool(approval=True, retry_safe=True)
        async def refund(refund: Refund) -> str:
            self.made.append(refund)
            if gate and len(self.made) == 1:
                gate.entered.set()
                await gate.left.wait()
            return "sent"

        self.model = Recording([call("refund", refund={"cents": 9000, "order": "A"}), "Done."])
        self.agent = Agent("desk", self.model, tools=[refund], plugins=[Caps()])


async def test_an_edit_is_merged_logged_kept_over_a_crash_and_told_to_the_model(server, client, deploy):
    gate = Gate()
    desk = Desk(gate)
    await deploy(desk.agent)
    task = await client.create("desk", "Go")
    [request] = await asked(client, task)
    async with Client(server.address, token=(await client.create_token("ann", "client")).secret) as ann:
        # This is the form that gRPC and HTTP callers send.
        changes = {"refund": {"cents": 4000}}
        body = {"kind": "answer", "request_id": request.request_id, "decision": "allow", "arguments": changes}
        await ann.post(task, body)
        assert (await ann.answer(task, request.request_id, "allow", arguments=changes)).repeat
    await gate.entered.wait()
    await deploy(desk.agent)
    assert (await client.wait(task)).answer == "Done."
    assert desk.made == [Refund(4000, "A")] * 2
    item = await until_taken(client, task, "answer")
    # An earlier release runs a call only on DECISION_ALLOW.
    assert (item.by, item.body.answer.decision) == ("ann", pb.DECISION_EDIT)
    told = spoken(desk.model.requests[-1].messages)[-1]
    assert "reviewer edited" in told and '{"refund":{"cents":4000,"order":"A"}}' in told


async def test_a_refused_edit_runs_nothing_and_asks_again(client, host):
    desk = Desk()
    await host(desk.agent)
    task = await client.create("desk", "Go")
    [first] = [request] = await asked(client, task)
    for changes, why in [
        ({"cents": "forty"}, "Invalid arguments"),
        ({"cnets": 40}, "cnets"),
        ({"cents": 9001}, "too much"),
        ({"cents": 13}, "would change"),
    ]:
        await client.answer(task, request.request_id, "allow", arguments={"refund": changes})
        [request] = await asked(client, task)
        assert why in request.prompt.partition("was refused")[2]
        assert (request.input_json, desk.made) == (first.input_json, [])
    await client.answer(task, request.request_id, "allow")
    await client.wait(task)
    assert desk.made == [Refund(9000, "A")]
    assert "edited" not in spoken(desk.model.requests[-1].messages)[-1]


async def test_arguments_are_refused_where_they_mean_nothing(client, host):
    @workflow
    async def release(ctx, text: str) -> str:
        return str(await ctx.approval("Ship?", {"a": 0}))

    await host(Desk().agent, Agent("asker", Recording([ASK]), plugins=[Questions()]), release)
    for agent, decision, options, why in [
        ("desk", "deny", {}, "only with the decision allow"),
        ("desk", "allow", {"always": True}, "not both"),
        ("desk", "allow", {"arguments": [1]}, "JSON object"),
        ("asker", "allow", {}, "no arguments to edit"),
        ("release", "allow", {}, "no arguments to edit"),
    ]:
        task = await client.create(agent, "Go")
        [request] = await asked(client, task)
        with pytest.raises(InvalidRequest, match=why):
            await client.answer(task, request.request_id, decision, **{"arguments": {"a": 1}} | options)
        assert await client.pending(task) == [request]


@pytest.mark.long
async def test_the_command_line_edits(client, host, noeta):
    desk = Desk()
    await host(desk.agent)
    task = await client.create("desk", "Go")
    await asked(client, task)
    assert (await noeta("approve", task, "--arguments", "null"))[0] == 1
    assert (await noeta("approve", task, "--arguments", '{"refund": {"cents": 1}}'))[0] == 0
    await client.wait(task)
    assert desk.made == [Refund(1, "A")]
