"""The API on a loopback port, in front of a real store and runner."""

import asyncio
import json
import socket
import uuid

import httpx2
import pytest
import uvicorn
from helpdesk import agents
from helpdesk.api import create_app

from noeta_server.models import ScriptedModel
from noeta_server.testing import stack

ANN, BOB, REVIEWER = ({"Authorization": f"Bearer {who}-demo-token"} for who in ("ann", "bob", "reviewer"))


@pytest.fixture(autouse=True)
def database(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_DB", str(tmp_path / "shop.db"))


@pytest.fixture
async def noeta():
    async with stack(agents.support) as client:
        yield client


@pytest.fixture
def announced():
    return asyncio.Queue()


@pytest.fixture
async def api(noeta, announced, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        monkeypatch.setenv("WEBHOOK_SECRET", (await noeta.add_webhook(f"{url}/webhook")).secret)
        monkeypatch.setenv("REVIEWER_TOKEN", "reviewer-demo-token")
        monkeypatch.setenv("NOETA_STORE", noeta.address)
        monkeypatch.setenv("NOETA_TOKEN", noeta.token)
        server = uvicorn.Server(uvicorn.Config(create_app(announced.put_nowait), log_config=None))
        serving = asyncio.create_task(server.serve([listener]))
        async with httpx2.AsyncClient(base_url=url, timeout=60, trust_env=False) as client:
            yield client
        server.should_exit = True
        await serving


def body(who, text, key=None):
    message = {"id": key or uuid.uuid4().hex, "role": "user", "parts": [{"type": "text", "text": text}]}
    return {"id": "c2" if who is BOB else "c1", "messages": [message], "trigger": "submit-message"}


def text_of(response):
    lines = response.raise_for_status().text.splitlines()
    chunks = [json.loads(line[5:]) for line in lines if line.startswith("data: {")]
    return "".join(chunk["delta"] for chunk in chunks if chunk["type"] == "text-delta")


async def say(api, who, text, key=None):
    return text_of(await api.post("/chat", json=body(who, text, key), headers=who))


async def decide(api, request, decision, who=REVIEWER, **edit):
    review = {"request_id": request["request_id"], "decision": decision, **edit}
    return (await api.post(f"/reviews/{request['task_id']}", json=review, headers=who)).status_code


async def test_each_customer_has_one_streamed_conversation(api, noeta):
    assert (await api.get("/chat/c1/stream", headers=ANN)).status_code == 204
    ann, bob = await asyncio.gather(say(api, ANN, "My orders?", key="m0"), say(api, BOB, "My orders?"))
    assert "kettle" in ann and "toaster" in bob

    for _ in range(2):
        assert (
            await say(api, ANN, "Refund 500 cents of order 7", key="m1") == "Refunded 500 cents for order 7."
        )
    assert text_of(await api.get("/chat/c1/stream", headers=ANN)) == "Refunded 500 cents for order 7."
    assert text_of(await api.get("/chat/c1/stream?reply=m0:reply", headers=ANN)) == ann
    history = (await api.get("/chat/c1", headers=ANN)).json()
    assert [message["parts"][-1]["text"] for message in history] == [
        "My orders?",
        ann,
        "Refund 500 cents of order 7",
        "Refunded 500 cents for order 7.",
    ]
    [task] = await noeta.tasks(labels={"customer": "c1"})
    assert task.agent == "billing"
    assert "with 500 refunded" in await say(api, ANN, "My orders?")
    assert "ann-demo-token" not in str(await noeta.events(task.id))


async def test_a_reviewer_lowers_a_large_refund(api, announced):
    reply = asyncio.create_task(say(api, ANN, "Refund 9000 cents of order 7"))
    request = await announced.get()
    assert request["input"] == {"order_id": 7, "cents": 9000}

    assert await decide(api, request, "allow", cents=99_999) == 204
    request = await announced.get()
    [listed] = (await api.get("/reviews", headers=REVIEWER)).json()
    assert listed["request_id"] == request["request_id"]
    assert "was refused" in listed["prompt"]

    assert await decide(api, request, "allow", cents=4000) == 204
    assert await reply == "Refunded 4000 cents for order 7."
    assert await decide(api, request, "deny") == 409


async def test_what_is_not_allowed_pays_nothing(api, announced):
    assert "no order 7" in await say(api, BOB, "Refund 500 cents of order 7")
    assert "20000" in await say(api, ANN, "Refund 99999 cents of order 7", key="m1")
    assert (await api.post("/chat", json=body(ANN, "Other words", "m1"), headers=ANN)).status_code == 409
    assert (await api.post("/chat", json={"id": "c1"}, headers=ANN)).status_code == 422
    assert (await api.post("/chat", json=body(ANN, "a" * 10_001), headers=ANN)).status_code == 413
    assert (await api.post("/webhook", json={"type": "request.opened"})).status_code == 400

    reply = asyncio.create_task(say(api, ANN, "Refund 9000 cents of order 7", key="m2"))
    request = await announced.get()
    *_, waiting = (await api.get("/chat/c1", headers=ANN)).json()
    [asked] = waiting["metadata"]["noeta"]["requests"]
    waiting["metadata"]["noeta"]["seq"] = 1
    waiting["parts"][-1] |= {"state": "approval-responded", "approval": {"id": asked["id"], "approved": True}}
    assert (await api.post("/chat", json={"id": "c1", "messages": [waiting]}, headers=ANN)).status_code == 403
    assert await decide(api, request, "allow", who=ANN) == 403
    assert await decide(api, request, "deny") == 204
    assert await reply == ""
    assert "with 0 refunded" in await say(api, ANN, "My orders?")


async def test_only_its_customer_reaches_a_chat_and_stops_its_turn(api, announced):
    reply = asyncio.create_task(say(api, ANN, "Refund 9000 cents of order 7", key="m1"))
    await announced.get()
    for who, status in (({}, 401), (REVIEWER, 401), (BOB, 404)):
        responses = [
            await api.post("/chat", json=body(ANN, "My orders?"), headers=who),
            await api.get("/chat/c1", headers=who),
            await api.get("/chat/c1/stream", headers=who),
            await api.post("/chat/c1/stop", json={"id": "m1"}, headers=who),
        ]
        assert [response.status_code for response in responses] == [status] * 4
    assert (await api.post("/chat/c2/stop", json={"id": "m1"}, headers=BOB)).status_code == 404
    assert len((await api.get("/reviews", headers=REVIEWER)).json()) == 1

    assert (await api.post("/chat/c1/stop", json={"id": "m1"}, headers=ANN)).status_code == 204
    assert await reply == ""
    assert (await api.get("/reviews", headers=REVIEWER)).json() == []


async def test_the_prompt_names_the_customer():
    async with stack(agents.support, model=ScriptedModel(lambda request: request.system)) as noeta:
        outcome = await noeta.run("support", "Hi", context={"customer": "c1", "name": "Ann"})
    assert outcome.answer.startswith("You help Ann ")
