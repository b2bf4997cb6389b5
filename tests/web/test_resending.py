"""A proxy that retries by itself never makes a write twice."""

import pytest

from noeta_client import Unavailable
from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.web.calls import Call

NEW = {"agent": "desk"}


@pytest.fixture(autouse=True)
async def desk(host):
    await host(Agent("desk", ScriptedModel(["Hi."])))


def attempt(number, key=""):
    return {"x-envoy-attempt-count": str(number), "Idempotency-Key": key}


async def task_count(http):
    return len((await http.get("/v1/tasks", headers=attempt(2))).json()["tasks"])


async def test_a_retried_write_with_no_key_is_not_run_again(http):
    task = (await http.post("/v1/tasks", json=NEW, headers=attempt(1))).json()["task_id"]
    for method, path, body in [
        ("POST", "/v1/tasks", NEW),
        ("POST", f"/v1/tasks/{task}/inbox", {"kind": "external", "name": "go"}),
        ("POST", f"/v1/tasks/{task}/ask", {"input": "Hello"}),
        ("POST", f"/v1/tasks/{task}/fork", {}),
        ("PUT", f"/v1/tasks/{task}/budget", {}),
        ("POST", "/v1/bulk/retry?agent=desk", None),
    ]:
        again = await http.request(method, path, json=body, headers=attempt(2))
        assert again.status_code == 500 and "not run again" in again.json()["error"]["message"]
    assert await task_count(http) == 1


@pytest.mark.parametrize(("key", "body"), [("once", NEW), ("", NEW | {"dedupe_key": "once"})])
async def test_a_retried_write_with_a_key_gets_the_first_answer(http, key, body):
    first, again = [await http.post("/v1/tasks", json=body, headers=attempt(n, key)) for n in (1, 2)]
    assert first.json()["task_id"] == again.json()["task_id"]


async def test_a_lost_answer_invites_a_retry_only_if_that_is_safe(http, monkeypatch):
    ask = Call.ask

    async def commit_and_lose_the_answer(call, request):
        response = await ask(call, request)
        if isinstance(request, pb.CreateRequest):
            raise Unavailable("The database's connection was lost")
        return response

    monkeypatch.setattr(Call, "ask", commit_and_lose_the_answer)
    unkeyed, keyed = [await http.post("/v1/tasks", json=NEW, headers=attempt(1, key)) for key in ("", "once")]
    assert (unkeyed.status_code, keyed.status_code) == (500, 503)
    assert "retry-after" not in unkeyed.headers and unkeyed.json()["error"]["reason"] == "UNAVAILABLE"
