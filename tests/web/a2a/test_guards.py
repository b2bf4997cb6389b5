"""Tokens, roles, namespaces, versions and limits, for every method on both transports."""

import logging

import pytest

from noeta_client.contract.limits import ITEM_BYTES
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.transport.admission import Limits
from noeta_server.web.a2a.sizes import MOST_PARTS, MOST_VALUES
from tests.support.a2a_clients import METHODS, Refused, saying
from tests.support.agents import Stalling

WRITES = {"SendMessage", "SendStreamingMessage", "CancelTask"}
STATUSES = {
    "BAD_TOKEN": (401, "UNAUTHENTICATED"),
    "FORBIDDEN": (403, "PERMISSION_DENIED"),
    "AGENT_NOT_FOUND": (404, "NOT_FOUND"),
    "TOO_LARGE": (413, "INVALID_ARGUMENT"),
    "OVERLOADED": (429, "RESOURCE_EXHAUSTED"),
    "TASK_NOT_FOUND": (200, "NOT_FOUND"),
    "INVALID_PARAMS": (200, "INVALID_ARGUMENT"),
    "VERSION_NOT_SUPPORTED": (200, "FAILED_PRECONDITION"),
}
AT_ONCE = {"configuration": {"returnImmediately": True}}


def assert_is(refused, reason):
    assert refused.reason == reason and refused.status in STATUSES[reason], (refused.status, refused)


def params_for(method, task_id):
    if method.startswith("Send"):
        return saying("Again", "m2")
    return {"id": task_id} if "id" in METHODS[method].input_type.fields_by_name else {}


@pytest.fixture
async def task_id(host, raw, caplog):
    """A task that stays open. No refusal may leave a warning in the log."""
    await host(Agent("desk", model := Stalling()))
    sent = await raw.call("desk", "SendMessage", saying("Hi") | AT_ONCE)
    await model.entered.wait()
    yield sent["task"]["id"]
    assert not [record for record in caplog.get_records("call") if record.levelno >= logging.WARNING]


async def test_every_method_refuses_a_stranger_and_the_wrong_role(raw, client, task_id):
    reader, runner = [(await client.create_token(role, role)).secret for role in ("read", "runner")]
    outsider = (await client.create_token("outsider", "admin", namespace="other")).secret
    refusals = {"": "BAD_TOKEN", "wrong": "BAD_TOKEN", runner: "FORBIDDEN", outsider: "AGENT_NOT_FOUND"}
    for method in METHODS:
        for token, reason in (refusals | ({reader: "FORBIDDEN"} if method in WRITES else {})).items():
            assert_is(await raw.refusal("desk", method, params_for(method, task_id), token=token), reason)
    (task,) = (await raw.call("desk", "ListTasks", token=reader))["tasks"]
    assert (task["id"], task["status"]["state"]) == (task_id, "TASK_STATE_WORKING")
    assert (await raw.call("desk", "GetTask", {"id": task_id}, token=reader))["id"] == task_id


async def test_a_namesake_in_another_namespace_has_none_of_the_tasks(raw, client, host, task_id):
    token = (await client.create_token("outsider", "admin", namespace="other")).secret
    await host(Agent("desk", ScriptedModel(["Theirs."])), token=token)
    for method in ("GetTask", "CancelTask", "SubscribeToTask"):
        assert_is(await raw.refusal("desk", method, {"id": task_id}, token=token), "TASK_NOT_FOUND")
    into_ours = {"message": saying("Hi")["message"] | {"taskId": task_id}}
    for method in ("SendMessage", "SendStreamingMessage"):
        assert_is(await raw.refusal("desk", method, into_ours, token=token), "TASK_NOT_FOUND")
    assert not (await raw.call("desk", "ListTasks", token=token)).get("tasks")
    theirs = (await raw.call("desk", "SendMessage", saying("Hi"), token=token))["task"]
    assert theirs["id"] != task_id and theirs["artifacts"][0]["parts"][0]["text"] == "Theirs."


async def test_revoking_a_token_ends_its_stream(raw, client, task_id):
    token = (await client.create_token("viewer", "read")).secret
    async with raw.stream("desk", "SubscribeToTask", {"id": task_id}, token=token) as updates:
        await anext(updates)
        await client.revoke_token("viewer")
        with pytest.raises(Refused) as refused:
            async for _ in updates:
                pass
    assert refused.value.reason == "BAD_TOKEN"


async def test_only_version_1_0_is_served(raw, task_id):
    for method in METHODS:
        for version in ("", "0.3", "1.1", "2.0", "one"):
            refused = await raw.refusal("desk", method, params_for(method, task_id), version=version)
            assert_is(refused, "VERSION_NOT_SUPPORTED")
    assert await raw.call("desk", "GetTask", {"id": task_id}, version="1.0.2")


async def test_input_past_a_limit_is_refused_and_starts_nothing(raw, task_id):
    for method in ("SendMessage", "SendStreamingMessage"):
        assert_is(await raw.refusal("desk", method, saying("x" * (ITEM_BYTES + 1), "m2")), "TOO_LARGE")
        assert_is(await raw.refusal("desk", method, saying("Hi", "m" * 100_000)), "INVALID_PARAMS")
        many_parts = saying("Hi", "m2")
        many_parts["message"]["parts"] *= MOST_PARTS + 1
        assert_is(await raw.refusal("desk", method, many_parts), "TOO_LARGE")
    many_values = {"message": {"parts": [{"data": {"rows": [0] * MOST_VALUES}}]}}
    assert_is(await raw.refusal("desk", "SendMessage", many_values), "TOO_LARGE")
    assert_is(await raw.refusal("é" * 2000, "ListTasks"), "AGENT_NOT_FOUND")
    assert len((await raw.call("desk", "ListTasks"))["tasks"]) == 1


@pytest.mark.long
@pytest.mark.parametrize("store_settings", [{"limits": Limits(streams=8)}])
async def test_a_stream_past_the_limit_is_told_to_try_again(raw, task_id):
    async def open_more(count):
        assert count <= 8, "the limit was passed"
        async with raw.stream("desk", "SubscribeToTask", {"id": task_id}) as updates:
            # Live text comes only through a watch of the store, so this stream now holds one.
            while "artifactUpdate" not in await anext(updates):
                pass
            await open_more(count + 1)

    with pytest.raises(Refused) as refused:
        await open_more(0)
    assert refused.value.reason == "OVERLOADED"


async def test_the_callers_trace_reaches_the_task(raw, host, client):
    await host(Agent("desk", ScriptedModel(["Hello."])))
    trace = f"00-{'1' * 32}-{'2' * 16}-01"
    sent = await raw.call("desk", "SendMessage", saying("Hi"), traceparent=trace)
    created, *_ = await client.events(sent["task"]["id"].partition(":")[0])
    assert trace in str(created)
