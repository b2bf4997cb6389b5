"""Each caller of `ask` gets the reply to their own message."""

import asyncio
import json

import httpx2
import pytest

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel
from tests.e2e.requests.test_context import answers, desk
from tests.e2e.requests.test_secrets import SECRET, digest, prove
from tests.support.agents import Gate, spoken
from tests.support.servers.wire import collect, refused

echo = Agent("echo", ScriptedModel(lambda request: f"You said {spoken(request.messages)[-1]}"))


async def test_callers_at_once_each_get_their_own_answer_and_text(client, host):
    await host(echo)
    task = await client.create("echo", "first")

    async def streamed(text):
        *pieces, outcome = [item async for item in client.ask_stream(task, text)]
        assert "".join(piece.text for piece in pieces) == outcome.answer
        return outcome

    asks = [(streamed if n % 2 else lambda text: client.ask(task, text))(str(n)) for n in range(8)]
    _, *outcomes = await asyncio.gather(client.send(task, "aside"), *asks)
    assert [each.answer for each in outcomes] == [f"You said {n}" for n in range(8)]


async def test_a_resend_gets_the_same_answer_after_later_turns(client, host, server):
    await host(echo)
    task = await client.create("echo")
    first = await client.ask(task, "one", dedupe_key="k")
    await client.ask(task, "two")
    with SyncClient(server.address, token=server.token) as blocking:
        assert await asyncio.to_thread(blocking.ask, task, "one", dedupe_key="k") == first
    assert await answers(client, task) == ["You said one", "You said two"]


async def test_it_returns_when_a_person_is_needed_and_can_be_taken_up_again(client, host):
    @tool(approval=True)
    async def refund() -> str:
        return "Refunded."

    await host(desk(refund))
    task = await client.create("desk")
    await client.ask(task, "whoami")
    held = await client.ask(task, "refund", dedupe_key="k")
    behind = await client.ask(task, "whoami", context={"user": "bob"}, dedupe_key="b")
    assert (held.answer, behind.answer, held.pending) == ("", "", behind.pending)
    await client.answer(task, held.pending[0].request_id, "allow")
    assert (await client.ask(task, "refund", dedupe_key="k")).answer == "Refunded."
    assert (await client.ask(task, "whoami", context={"user": "bob"}, dedupe_key="b")).answer == "BOB"


async def test_a_failed_turn_is_only_its_own_callers(client, host):
    gate = Gate()
    await host(desk(gate.tool))
    task = await client.create("desk", config={"max_turns": 1})
    failing = asyncio.ensure_future(client.ask(task, "hold"))
    await gate.entered.wait()
    later = asyncio.ensure_future(client.ask(task, "-> fine"))
    gate.open()
    assert ((await failing).reason, (await later).error, (await later).answer) == ("max_turns", "", "fine")


async def test_a_workflow_answers_with_the_end_of_its_line(client, host):
    @workflow
    async def flow(ctx, text):
        return text if text == "second" else await ctx.continue_as_new("second")

    await host(flow)
    assert (await client.ask(await client.create("flow"), "first")).answer == "second"


async def test_http_asks_with_secrets(client, host, web, server):
    await host(desk(prove))
    url = f"http://{web.address}/v1/tasks/{await client.create('desk')}/ask"
    async with httpx2.AsyncClient(headers={"authorization": f"Bearer {server.token}"}, timeout=None) as http:
        response = await http.post(
            url, json={"input": "prove", "secrets": {"key": SECRET}, "live_text": True}
        )
        assert (await http.post(url, json={})).status_code == 400
    frames = [frame.split("\n") for frame in response.text.strip().split("\n\n")]
    assert [name for name, _ in frames] == ["event: accepted", "event: live_text", "event: outcome"]
    assert json.loads(frames[-1][1].removeprefix("data: "))["answer"] == digest(SECRET)


async def test_an_empty_message_is_refused(client, host):
    await host(echo)
    with pytest.raises(InvalidRequest, match="empty"):
        await client.ask(await client.create("echo"), " ")


async def test_only_a_message_can_be_followed_to_its_reply(wire):
    follow = pb.FOLLOW_REPLY
    for call in (
        wire.store.Watch(pb.WatchRequest(task_id="any", follow=follow)),
        wire.store.Create(pb.CreateRequest(agent="any", follow=follow)),
        wire.store.Post(pb.PostRequest(task_id="any", body={"cancel": {}}, follow=follow)),
    ):
        with refused("INVALID_REQUEST", "FOLLOW_REPLY"):
            await collect(call)


@tool(approval=True)
async def erase() -> str:
    return "Erased."


async def test_a_turn_that_a_denial_ended_says_so_to_its_own_caller_only(client, host):
    await host(desk(erase))
    task = await client.create("desk")
    held = await client.ask(task, "erase", dedupe_key="k")
    await client.answer(task, held.pending[0].request_id, "deny")
    for denied in (await client.ask(task, "erase", dedupe_key="k"), await client.wait(task)):
        assert (denied.declined, denied.answer, denied.error) == (["erase"], "", "")
    assert (await client.ask(task, "-> fine")).declined == []


@pytest.mark.parametrize("flags", [[], pytest.param(["--json"], marks=pytest.mark.long)])
async def test_the_send_command_shows_only_its_own_reply(client, host, noeta, flags):
    gate = Gate()
    await host(desk(gate.tool))
    task = await client.create("desk", "hold")
    await gate.entered.wait()
    await client.send(task, "-> earlier")
    sending = asyncio.ensure_future(noeta("send", "--wait", *flags, "--", task, "-> mine"))
    # The command's message has arrived once it is in the inbox, or has been taken from there into the log.
    while (await client.get(task)).unread < 2 and "-> mine" not in str(await client.events(task)):
        assert not sending.done()
    await client.send(task, "-> later")
    gate.open()
    code, output = await sending
    assert (code, json.loads(output)["answer"] if flags else output.strip()) == (0, "mine")


@pytest.mark.long
async def test_a_chat_shows_only_its_own_replies(client, host, noeta):
    gate = Gate()
    await host(desk(gate.tool))
    task = await client.create("desk")
    chatting = asyncio.ensure_future(noeta("chat", "--json", "--task", task, input="hold\n"))
    await gate.entered.wait()
    await client.send(task, "-> another caller's")
    gate.open()
    code, output = await chatting
    assert code == 0
    assert json.loads(output.splitlines()[-1])["answer"] == (await answers(client, task))[0]
    assert "another caller's" not in output
