"""The `ai` package's own client drives real agents through a backend that is built on UIChat."""

import asyncio
import base64

import pytest

from noeta_client import Client, Forbidden, RequestNotFound
from noeta_client import v1 as pb
from noeta_client.ai_sdk import UIChat
from noeta_server import Agent, Runner, RunnerSettings, ToolOutput, tool
from noeta_server.models import Model, ModelError, ScriptedModel, call
from noeta_server.plugins import Questions
from tests.support.agents import Recording, reply
from tests.support.servers.processes import open_cluster
from tests.support.servers.proxy import open_proxy
from tests.support.waiting import ASK, RED, Payments, delegate

pytestmark = pytest.mark.long


class Puppet(Model):
    """Streams each text that `do` is given, raises an error, and ends its reply at None."""

    name = "puppet"

    def __init__(self):
        self._moves = asyncio.Queue()

    def do(self, *moves):
        for move in moves:
            self._moves.put_nowait(move)

    async def complete(self, request, stream):
        said = ""
        while (move := await self._moves.get()) is not None:
            if isinstance(move, Exception):
                raise move
            stream.write(move)
            said += move
        return reply(said)


@tool(read_only=True)
async def look(city: str) -> dict:
    return {"sky": f"clear over {city}"}


@tool
async def broken() -> str:
    raise RuntimeError("db-7 is down")


@tool
async def close() -> ToolOutput:
    return ToolOutput("ok", end_turn="Case closed.")


@pytest.fixture
def chat_with(client, host, open_page):
    async def start(agent, **options):
        await host(agent)
        task_id = await client.create(agent.name)
        chat = UIChat(client, task_id, **options)
        return await open_page(chat), chat, task_id

    return start


def message(id, text):
    return {"id": id, "parts": [{"type": "text", "text": text}]}


async def assert_rebuilt_alike(page):
    """The SDK's reader, a resume and a reload each give the message that the page has."""
    before = page.messages
    assert await page("read") == before[-1]
    await page("resume")
    assert page.messages == before
    await page.reload()
    assert page.messages == before


async def test_a_conversation_with_reasoning_tools_and_files(chat_with):
    thought = pb.Block(thinking=pb.Thinking(text="Hm."))
    first = [thought, "Looking.", call("look", city="Oslo"), call("broken")]
    model = Recording([first, "Clear.\n\ndata: 😀", call("close")])
    agent = Agent("desk", model, tools=[look, broken, close])
    page, _, _ = await chat_with(agent, show_tools=["look"], show_reasoning=True)
    assert await page("read") is None

    pdf = b"%PDF-1.4" + bytes(2**20)
    url = f"data:application/pdf;base64,{base64.b64encode(pdf).decode()}"
    asked = message("m1", "Weather?")
    asked["parts"].append({"type": "file", "mediaType": "application/pdf", "url": url, "filename": "a.pdf"})
    await page("send", asked)
    calls = ["tool-look output-available", "tool-broken output-error"]
    assert page.shown == ["Hm.", "Looking.", *calls, "Clear.\n\ndata: 😀"]
    assert [part["type"] for part in page.parts].count("step-start") == 2
    assert (page.parts[3]["input"], page.parts[3]["output"]) == ({"city": "Oslo"}, {"sky": "clear over Oslo"})
    assert "db-7" not in str(page.messages)
    assert (page.messages[-1]["id"], page.finishes) == ("m1:reply", ["stop"])
    assert model.requests[0].messages[0].content[1].document.name == "a.pdf"
    await assert_rebuilt_alike(page)

    await page("send", message("m2", "Thanks"))
    assert page.shown == ["tool-close output-available", "Case closed."]
    await assert_rebuilt_alike(page)

    whole = page.messages
    await page("regenerate")
    assert page.error == "INVALID_REQUEST"
    await page("send", {"text": "No thanks", "messageId": "m2"})
    assert page.error == "DEDUPE_CONFLICT"
    await page("send", {"text": "Thanks", "messageId": "m2"})
    assert (page.error, page.messages[-1], len(model.requests)) == (None, whole[-1], 3)


async def test_a_reply_outlives_retries_a_crash_and_lost_connections(client, deploy, open_page):
    agent = Agent("desk", model := Puppet())
    await deploy(agent)
    page = await open_page(UIChat(client, await client.create("desk")))
    await page("begin", message("m1", "A story"))
    model.do("Long ago")
    await page("sees", "Long ago")
    model.do(ModelError("busy", "transient"), "Once ")
    await page("sees", "Once ")
    assert page.shown == ["Once "]
    await deploy(agent)
    model.do("On", "ce upon ")
    await page("sees", "upon ")
    assert [part.get("text") for part in page.parts] == [None, "Long ago", "Once upon "]

    await page("cut")
    assert page.error == "network error"
    model.do("a time ")
    await page("rejoin")
    await page("sees", "a time ")
    assert page.shown == ["Once upon a time "]

    await page.reload()
    await page("rejoin")
    await page("sees", "a time ")
    await page("close")
    model.do("it ended.", None)
    await client.wait((await client.tasks())[0].id, message_id="m1")
    await page("resume")
    assert (page.shown, len(page.messages), page.error) == (["Once upon a time it ended."], 2, None)
    await assert_rebuilt_alike(page)


async def test_a_stop_ends_only_its_turn_and_a_failure_keeps_its_detail(chat_with, client):
    page, chat, task_id = await chat_with(Agent("desk", model := Puppet()))
    await page("begin", message("m1", "A story"))
    model.do("Once")
    await page("sees", "Once")
    await chat.stop("m1:reply")
    await page("finished", 1)
    assert (page.shown, page.noeta["status"], page.error) == (["Once"], "stopped", None)
    await assert_rebuilt_alike(page)

    await page("begin", message("m2", "Another"))
    model.do("Twice")
    await page("sees", "Twice")
    await chat.stop("m1")
    model.do(" more")
    await page("sees", "Twice more")
    model.do(ModelError("the key sk-7 is wrong"))
    await page("finished", 1)
    assert (page.error, page.finishes, page.shown) == ("The reply failed.", ["error"], [])
    assert page.noeta["status"] == "failed"
    told = await UIChat(client, task_id, show_errors=True).resume()
    assert b"sk-7" in b"".join([data async for data in told])


async def test_approvals_continue_the_same_message(chat_with, client):
    payments = Payments()
    first = ["Paying.", call("pay", amount=1), call("pay", amount=2), call("look", city="Oslo")]
    script = [first, ["More.", call("pay", amount=3)], "Paid.", call("pay", amount=4)]
    agent = Agent("desk", model := Recording([*script, "Fine."]), tools=[payments.tool, look])
    page, _, task_id = await chat_with(agent, may_approve=["pay"])
    await page("send", message("m1", "Pay"))
    assert page.shown == ["Paying.", *["tool-pay approval-requested"] * 2]
    assert (page.finishes, page.parts[-1]["input"]) == (["tool-calls"], {"amount": 2})
    await assert_rebuilt_alike(page)

    one, two = (part["approval"]["id"] for part in page.parts[-2:])
    await page("choose", {"id": one, "approved": True})
    await page("decide", {"id": two, "approved": True})
    paid = ["Paying.", *["tool-pay output-available"] * 2, "tool-look output-available", "More."]
    assert page.shown == [*paid, "tool-pay approval-requested"]
    assert (page.parts[2]["input"], page.parts[4]["input"], page.parts[4]["output"]) == (
        {"amount": 1},
        {},
        None,
    )

    # A reviewer is quicker than the user.
    [request] = await client.pending(task_id)
    await client.answer(task_id, request.request_id, "allow")
    await page("decide", {"id": page.parts[-1]["approval"]["id"], "approved": False})
    assert page.shown == [*paid, "tool-pay output-available", "Paid."]
    assert (len(page.messages), page.error) == (2, None)

    await page("send", message("m2", "Again"))
    await page("decide", {"id": page.parts[-1]["approval"]["id"], "approved": False, "reason": "Too much"})
    assert (page.shown, payments.made) == (["tool-pay output-denied"], [1, 2, 3])
    await page.reload()
    assert page.shown == ["tool-pay output-denied"]
    await page("send", message("m3", "Well?"))
    assert "Too much" in str(model.requests[-1].messages)


async def test_the_user_approves_beside_staff_and_behind_later_messages(chat_with, client):
    @tool(approval=True)
    async def refund() -> str:
        return "ok"

    payments = Payments()
    script = [[call("refund"), call("pay", amount=1)], "Paid.", "Two.", "Three.", call("pay", amount=2)]
    agent = Agent("desk", ScriptedModel(script), tools=[payments.tool, refund])
    page, _, task_id = await chat_with(agent, may_approve=["pay"])
    await page("send", message("m1", "Pay"))
    assert page.shown == ["tool-pay approval-requested"]
    assert [each["canAnswer"] for each in page.noeta["requests"]] == [False, True]
    approval = page.parts[-1]["approval"]["id"]
    for id in ("m2", "m3"):
        await page("send", message(id, "Hello?"))

    staffs, _ = await client.pending(task_id)
    await client.answer(task_id, staffs.request_id, "allow")
    await page("choose", {"id": approval, "approved": True})
    await page("finished", 6)
    assert [each["parts"][-1]["text"] for each in page.messages[1::2]] == ["Paid.", "Two.", "Three."]

    await page("send", message("m4", "Again"))
    await page("stop")
    assert (page.noeta["status"], page.parts[-1]["errorText"]) == ("stopped", "The tool call did not run.")
    assert (payments.made, page.error) == ([1], None)


@pytest.mark.parametrize(("ahead", "name"), [(ASK, "ask_user"), (delegate("clerk"), "delegate")])
async def test_an_approval_appears_after_the_call_ahead_of_it(chat_with, ahead, name):
    payments = Payments()
    clerk = Agent("clerk", ScriptedModel([ASK, "Red."]), plugins=[Questions()])
    model = ScriptedModel([[ahead, call("pay", amount=1)], "Paid."])
    agent = Agent("desk", model, tools=[payments.tool], subagents=[clerk], plugins=[Questions()])
    page, chat, _ = await chat_with(agent, may_approve=["pay"])
    await page("begin", message("m1", "Pay"))
    await page("sees", "Which colour?")
    assert page.shown == [f"tool-{name} input-available"]
    [question] = [each for each in page.noeta["requests"] if each["kind"] == "question"]
    await chat.answer(question["id"], data=RED)
    await page("finished", 1)
    await page("decide", {"id": page.parts[-1]["approval"]["id"], "approved": True})
    assert page.shown == [f"tool-{name} output-available", "tool-pay output-available", "Paid."]


async def test_the_stream_stays_open_while_others_decide(chat_with, client):
    payments = Payments()
    clerk = Agent("clerk", ScriptedModel([call("pay", amount=2), "Paid."]), tools=[payments.tool])
    script = [call("pay", amount=1), ASK, delegate("clerk"), "Done."]
    agent = Agent(
        "desk", ScriptedModel(script), tools=[payments.tool], subagents=[clerk], plugins=[Questions()]
    )
    page, chat, task_id = await chat_with(agent)
    await page("begin", message("m1", "Pay"))
    await page("sees", '"kind":"approval"')
    [own] = page.noeta["requests"]
    assert (page.shown, own["canAnswer"]) == (["tool-pay input-available"], False)
    assert "amount" not in str(page.messages)
    with pytest.raises(Forbidden):
        await chat.answer(own["id"], "allow")
    with pytest.raises(RequestNotFound):
        await UIChat(client, await client.create("desk"), may_approve=["pay"]).answer(own["id"], "allow")
    await client.answer(task_id, (await client.pending(task_id))[0].request_id, "allow")

    await page("sees", "Which colour?")
    await chat.answer(page.noeta["requests"][0]["id"], data=RED)
    await page("sees", '"kind":"approval"')
    lenient = UIChat(client, task_id, may_approve=lambda request: request.agent == "clerk")
    await lenient.answer(page.noeta["requests"][0]["id"], "allow")
    await page("finished", 1)
    assert page.shown == [f"tool-{name} output-available" for name in ("pay", "ask_user", "delegate")] + [
        "Done."
    ]
    assert (payments.made, page.noeta["requests"], page.finishes) == ([1, 2], [], ["stop"])
    await assert_rebuilt_alike(page)


async def test_a_stream_goes_on_at_another_replica_when_its_store_is_killed(
    tmp_path, postgres, home, open_page
):
    token, model = "one-token-for-both", Puppet()
    with open_cluster(tmp_path) as cluster:
        cluster.env |= {"NOETA_DB": postgres.url(postgres.new_database()), "NOETA_TOKEN": token}
        stores = [cluster.start("store", "--listen", "127.0.0.1:0") for _ in range(2)]
        doomed, other = (store.ready() for store in stores)
        async with (
            Runner([Agent("desk", model)], RunnerSettings(address=other.address, token=token, home=home)),
            open_proxy(doomed.address) as balancer,
            Client(balancer.address, token=token) as client,
        ):
            page = await open_page(UIChat(client, await client.create("desk")))
            await page("begin", message("m1", "A story"))
            model.do("Once ")
            await page("sees", "Once ")
            balancer.route_to(other.address)
            doomed.kill()
            model.do("upon ")
            await page("sees", "upon ")
            model.do("a time.", None)
            await page("finished", 1)
            assert [part.get("text") for part in page.parts] == [None, "Once upon a time."]
            assert (page.error, page.finishes) == (None, ["stop"])
            assert balancer.seen["connection"] > 1
