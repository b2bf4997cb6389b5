"""The Fork RPC, which the clients and the HTTP API both use."""

import pytest

from noeta_client import v1 as pb
from noeta_client.codec import to_builtins
from noeta_client.errors import DedupeConflict, InvalidRequest
from noeta_server import Agent
from noeta_server.models import ScriptedModel

CONFIG = {"max_turns": 7, "budget": {"tokens": 100}, "colour": "red", "size": {"a": 1}}
TRACE = f"00-{'1' * 32}-{'2' * 16}-01"


@pytest.fixture
async def source(client, host):
    await host(*(Agent(name, ScriptedModel([])) for name in ("desk", "other")))
    return await client.create("desk", config=CONFIG, queue="idle")


async def created(client, task_id):
    return (await client.events(task_id, through=1))[0].event.task_created


async def test_a_fork_takes_its_settings_from_its_source(client, wire, source):
    forked = await wire.store.Fork(pb.ForkRequest(task_id=source))
    fork = await created(client, forked.accepted.task_id)
    assert (fork.agent, fork.queue, fork.history_from) == ("desk", "idle", source)
    assert to_builtins(fork.config) == CONFIG


async def test_each_setting_can_be_replaced_or_left_out(client, source):
    config = {"budget": None, "size": {"b": 2}, "one_shot": False}
    fork = await created(client, await client.fork(source, agent="other", queue="later", config=config))
    assert (fork.agent, fork.queue) == ("other", "later")
    assert to_builtins(fork.config) == {"max_turns": 7, "one_shot": False, "colour": "red", "size": {"b": 2}}


async def test_a_key_makes_one_fork(client, source):
    fork = await client.fork(source, "More", dedupe_key="k")
    assert await client.fork(source, "More", dedupe_key="k") == fork
    with pytest.raises(DedupeConflict):
        await client.fork(source, "Other", dedupe_key="k")


async def test_a_bad_setting_is_refused(client, source):
    with pytest.raises(InvalidRequest, match="max_turns"):
        await client.fork(source, config={"max_turns": 0})


async def test_a_fork_keeps_its_callers_trace(client, source, monkeypatch):
    monkeypatch.setattr("noeta_client.contract.tracing.current_traceparent", lambda: TRACE)
    assert (await created(client, await client.fork(source))).traceparent == TRACE


async def test_a_fork_with_no_message_has_its_sources_title(client, source):
    await client.send(source, "Order 7")
    forks = [await client.fork(source), await client.fork(source, "Order 8")]
    assert [(await client.get(fork)).title for fork in forks] == ["Order 7", "Order 8"]


async def test_unread_items_are_given_only_on_request_and_without_secrets(client, wire, source):
    await client.send(source, "Order 7", secrets={"key": "a long secret"})
    assert not (await client.get(source)).unread_items
    task = (await wire.store.GetTask(pb.GetTaskRequest(task_id=source, with_unread=True))).task
    assert [item.body.message.message.content[0].text for item in task.unread_items] == ["Order 7"]
    assert b"a long secret" not in task.SerializeToString()
