"""What each route does, over real HTTP."""

import json

import pytest

from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call

EXACT = '{"id":9007199254740993,"n":3,"a":0.10000000000000000001}'


@tool(approval=True)
def pay(id: int, n: int) -> str:
    return f"paid {id}"


@pytest.fixture(autouse=True)
async def agents(host):
    await host(
        Agent("echo", model=ScriptedModel(lambda request: "Heard.")),
        Agent("desk", tools=[pay], model=ScriptedModel([call("pay", id=9007199254740993, n=3), "Paid."])),
    )


async def ok(sent):
    response = await sent
    assert response.status_code == 200, response.text
    return response.json()


async def create(http, **body):
    return (await ok(http.post("/v1/tasks", json={"agent": "echo"} | body)))["task_id"]


async def test_a_task_is_created_approved_and_forked(http, client):
    task = await create(
        http, agent="desk", input="Pay", config={"one_shot": True, "budget": {"tokens": 9000}}
    )
    path = f"/v1/tasks/{task}"
    await client.wait(task)
    pending = await http.get("/v1/pending", params={"task_id": task})
    assert '"input":{"id":9007199254740993,"n":3}' in pending.text
    assert (await ok(http.get(f"{path}/explain")))["findings"][0]["kind"] == "approval"
    await ok(http.put(f"{path}/budget", json={"tokens": 9999}))
    answer = {
        "kind": "answer",
        "request_id": pending.json()["requests"][0]["request_id"],
        "decision": "allow",
    }
    await ok(http.post(f"{path}/inbox", json=answer))
    await client.wait(task)
    assert (await ok(http.get(path)))["answer"] == "Paid."
    assert (await ok(http.get(f"{path}/usage")))["budget"] == {"tokens": 9999}
    fork = (await ok(http.post(f"{path}/fork", json={"through": 1, "input": "Again"})))["task_id"]
    created = (await client.events(fork))[0].event.task_created
    assert (created.agent, created.history_from, created.history_through) == ("desk", task, 1)
    assert created.config.one_shot


async def test_numbers_key_order_and_odd_text_survive(http, client):
    body = (
        '\ufeff{"agent":"echo","input":"a\\u0000b\\ud83dc\\r\\n\\ndata: x","config":{"mine":' + EXACT + "}}"
    )
    task = (await ok(http.post("/v1/tasks", content=body)))["task_id"]
    path = f"/v1/tasks/{task}"
    await ok(http.post(f"{path}/inbox", content='{"kind":"external","name":"n","data":' + EXACT + "}"))
    await client.wait(task)
    await ok(http.post(f"{path}/inbox", json={"kind": "cancel", "reason": "enough"}))
    watched, read = await http.get(f"{path}/watch"), await http.get(f"{path}/events")
    for text in (watched.text, read.text):
        assert f'"mine":{EXACT}' in text
        assert f'"data":{EXACT}' in text
        assert '"a\\u0000b\ufffdc\\r\\n\\ndata: x"' in text
    lines = [line[6:] for line in watched.text.split("\n") if line.startswith("data: ")]
    assert list(map(json.loads, lines)) == read.json()["events"]


async def test_a_key_makes_a_write_safe_to_resend(http):
    key = {"Idempotency-Key": "once"}
    first, again = [await ok(http.post("/v1/tasks", json={"agent": "echo"}, headers=key)) for _ in range(2)]
    assert first == again
    inbox, signal = f"/v1/tasks/{first['task_id']}/inbox", {"kind": "external", "name": "go"}
    posts = [await ok(http.post(inbox, json=signal, headers=key)) for _ in range(2)]
    assert [post.get("repeat", False) for post in posts] == [False, True]
    other = await http.post(inbox, json=signal | {"name": "stop"}, headers=key)
    assert (other.status_code, other.json()["error"]["reason"]) == (409, "DEDUPE_CONFLICT")


async def test_lists_are_filtered_paged_and_present_when_empty(http, client):
    for name, key in [("tasks", "tasks"), ("pending", "requests"), ("schedules", "schedules")]:
        assert await ok(http.get(f"/v1/{name}")) == {key: []}
    done = await create(http, input="Hi", config={"one_shot": True})
    await client.wait(done)
    stuck = await create(http, queue="nobody", input="Hi")

    async def ids(query):
        page = await ok(http.get(f"/v1/tasks?{query}"))
        return [task["id"] for task in page["tasks"]], page.get("next_page_token")

    assert await ids("status=done&status=failed&agent=&roots_only=true") == ([done], None)
    first, token = await ids("page_size=1")
    assert first + (await ids(f"page_size=1&page_token={token}"))[0] == [stuck, done]
    assert [agent["name"] for agent in (await ok(http.get("/v1/agents")))["agents"]] == ["desk", "echo"]
    assert (await ok(http.get("/v1/runners")))["runners"][0]["alive"]


async def test_event_pages_are_bounded_by_count_and_size(http, client):
    task = await create(http, input="x" * 2_000_000)
    await client.wait(task)
    await client.send(task, "y" * 2_000_000)
    last = (await client.wait(task)).last_seq
    path = f"/v1/tasks/{task}/events"
    first = await ok(http.get(path))
    rest = await ok(http.get(path, params={"after": first["next_after"]}))
    assert [event["seq"] for event in first["events"] + rest["events"]] == list(range(1, last + 1))
    assert "next_after" not in rest
    assert (await ok(http.get(f"{path}?limit=2")))["next_after"] == 2
    assert "next_after" not in await ok(http.get(f"{path}?limit=2&through=2"))
    assert "next_after" not in await ok(http.get(f"{path}?limit=1&after={last - 1}"))
    assert await ok(http.get(f"{path}?after={last}")) == {"events": []}


async def test_a_schedule_is_paused_and_resumed(http, client):
    await client.put_schedule("team/daily", "0 9 1 1 *", "echo", "Hi")
    assert (await ok(http.post("/v1/schedules/team%2Fdaily/pause")))["schedule"]["paused"]
    assert "next_at" in (await ok(http.post("/v1/schedules/team%2Fdaily/resume")))["schedule"]


async def test_a_blob_is_a_download_and_never_a_page(http, client):
    data = b"<h1>text</h1>" * 200_000
    response = await http.get(f"/v1/blobs/{await client.put_blob(data)}")
    assert response.content == data
    assert response.headers["content-type"] == "application/octet-stream"
    assert response.headers["x-content-type-options"] == "nosniff"
