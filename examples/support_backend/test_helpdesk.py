"""The API on a loopback port, in front of a real store and runner."""

import asyncio
import json
import socket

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


async def stream(api, who, text, key=None):
    headers = who | ({"Idempotency-Key": key} if key else {})
    response = (await api.post("/chat", json={"text": text}, headers=headers)).raise_for_status()
    return [json.loads(line[5:]) for line in response.text.splitlines() if line.startswith("data:")]


async def say(api, who, text, key=None):
    return (await stream(api, who, text, key))[-1]


async def decide(api, request, decision, who=REVIEWER, **edit):
    review = {"request_id": request["request_id"], "decision": decision, **edit}
    return (await api.post(f"/reviews/{request['task_id']}", json=review, headers=who)).status_code


async def test_each_customer_has_one_streamed_conversation(api, noeta):
    ann, bob = await asyncio.gather(stream(api, ANN, "My orders?"), stream(api, BOB, "My orders?"))
    for (*pieces, last), item in ((ann, "kettle"), (bob, "toaster")):
        assert item in last["answer"]
        assert "".join(piece["text"] for piece in pieces) == last["answer"]

    for _ in range(2):
        reply = await say(api, ANN, "Refund 500 cents of order 7", key="m1")
        assert reply["answer"] == "Refunded 500 cents for order 7."
    [task] = await noeta.tasks(labels={"customer": "c1"})
    assert task.agent == "billing"
    assert "with 500 refunded" in (await say(api, ANN, "My orders?"))["answer"]
    assert "ann-demo-token" not in str(await noeta.events(task.id))


async def test_a_reviewer_lowers_a_large_refund(api, announced):
    assert (await say(api, ANN, "Refund 9000 cents of order 7", key="m1"))["in_review"]
    request = await announced.get()
    assert request["input"] == {"order_id": 7, "cents": 9000}

    assert await decide(api, request, "allow", cents=99_999) == 204
    request = await announced.get()
    [listed] = (await api.get("/reviews", headers=REVIEWER)).json()
    assert listed["request_id"] == request["request_id"]
    assert "was refused" in listed["prompt"]

    assert await decide(api, request, "allow", cents=4000) == 204
    reply = await say(api, ANN, "Refund 9000 cents of order 7", key="m1")
    assert reply["answer"] == "Refunded 4000 cents for order 7."
    assert await decide(api, request, "deny") == 409


async def test_what_is_not_allowed_pays_nothing(api, announced):
    assert "no order 7" in (await say(api, BOB, "Refund 500 cents of order 7"))["answer"]
    assert "20000" in (await say(api, ANN, "Refund 99999 cents of order 7", key="m1"))["answer"]
    assert (await say(api, ANN, "Other words", key="m1"))["error"] == "DEDUPE_CONFLICT"
    assert (await api.post("/chat", json={"text": "Hi"}, headers=REVIEWER)).status_code == 401
    assert (await api.post("/webhook", json={"type": "request.opened"})).status_code == 400

    await say(api, ANN, "Refund 9000 cents of order 7")
    request = await announced.get()
    assert await decide(api, request, "allow", who=ANN) == 403
    assert await decide(api, request, "deny") == 204
    assert "with 0 refunded" in (await say(api, ANN, "My orders?"))["answer"]


async def test_the_prompt_names_the_customer():
    async with stack(agents.support, model=ScriptedModel(lambda request: request.system)) as noeta:
        outcome = await noeta.run("support", "Hi", context={"customer": "c1", "name": "Ann"})
    assert outcome.answer.startswith("You help Ann ")
