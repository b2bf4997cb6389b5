import json

import pytest

from noeta_client import errors
from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin
from tests.support.agents import Recording, spoken, until
from tests.support.waiting import Payments, asked


class Builds(Plugin):
    """Turns the signal `build` into a message."""

    name = "builds"

    def on_input(self, view, item):
        if item.body.external.name == "build":
            view.send(f"The build {json.loads(item.body.external.data_json)['result']}.")


async def test_a_signal_is_logged_once_and_the_model_is_not_called(client, host):
    model = Recording(["Hi."])
    await host(Agent("a", model))
    task_id = await client.create("a", "Hello")
    before = await client.wait(task_id)
    await client.signal(task_id, "build", {"result": "passed"}, dedupe_key="b1")
    assert (await client.signal(task_id, "build", {"result": "passed"}, dedupe_key="b1")).repeat
    assert (await client.wait(task_id)).answer == "Hi." and len(model.requests) == 1
    [item] = [
        i for each in await client.events(task_id, before.last_seq) for i in each.event.input_taken.items
    ]
    assert (item.body.external.name, json.loads(item.body.external.data_json)) == (
        "build",
        {"result": "passed"},
    )


async def test_a_plugin_may_open_a_turn_on_a_signal(client, host):
    model = Recording(["Hi.", "Good."])
    await host(Agent("a", model, plugins=[Builds()]))
    task_id = await client.create("a", "Hello")
    await client.wait(task_id)
    await client.signal(task_id, "build", {"result": "passed"})
    assert (await client.wait(task_id)).answer == "Good."
    assert spoken(model.requests[-1].messages)[-1] == "The build passed."


async def test_config_applies_from_the_next_model_call_and_null_unsets(client, host):
    model = Recording([call("pay", amount=1), '{"n": 1}', "Plain."])
    await host(Agent("a", model, tools=[Payments().tool]))
    task_id = await client.create("a", "Go", config={"effort": "low"})
    [request] = await asked(client, task_id)
    await client.signal(task_id, "config", {"effort": "high", "output_schema": {"type": "object"}})
    await client.answer(task_id, request.request_id, "allow")
    await client.wait(task_id)
    await client.signal(task_id, "config", {"effort": None, "output_schema": None})
    await client.send(task_id, "Again")
    assert (await client.wait(task_id)).answer == "Plain."
    seen = [(each.effort, bool(each.output_schema_json)) for each in model.requests]
    assert seen == [("low", False), ("high", True), ("", False)]


async def test_config_changes_max_turns_in_the_running_turn(client, host):
    await host(Agent("a", ScriptedModel([call("pay", amount=1), "Paid."]), tools=[Payments().tool]))
    task_id = await client.create("a", "Go")
    [request] = await asked(client, task_id)
    await client.signal(task_id, "config", {"max_turns": 1})
    await client.answer(task_id, request.request_id, "allow")
    assert (await client.wait(task_id)).error.startswith("max_turns")


async def test_a_model_that_cannot_be_used_fails_the_turn_until_it_is_unset(client, host):
    await host(Agent("a", ScriptedModel(["Hi."])))
    task_id = await client.create("a")
    await client.signal(task_id, "config", {"model": "anthropic:keyless"})
    await client.send(task_id, "Hello")
    assert "ANTHROPIC_API_KEY" in (await client.wait(task_id)).error
    await client.signal(task_id, "config", {"model": None})
    await client.send(task_id, "Hello")
    assert (await client.wait(task_id)).answer == "Hi."


async def test_a_bad_config_signal_is_refused_whole(client, host):
    await host(Agent("a", ScriptedModel([])))
    task_id = await client.create("a")
    for data, complaint in [
        ({"effort": "high", "cwd": "elsewhere"}, "cannot change 'cwd'"),
        ({"unattended": False}, "cannot change 'unattended'"),
        ({"max_turns": 0}, "whole number"),
        ({"max_turns": True}, "whole number"),
        ({"model": 4}, "a string"),
        ({"model": "nowhere:x"}, "must be one of"),
        (None, "takes an object"),
    ]:
        with pytest.raises(errors.InvalidRequest, match=complaint):
            await client.signal(task_id, "config", data)
    assert (await client.signal(task_id, "config", {"effort": "high"})).inbox_seq == 1


async def test_a_notice_reaches_the_log_and_not_the_model(client, host):
    @tool
    async def check(ctx: ToolContext) -> str:
        ctx.notify("The disk is nearly full.", kind="warning")
        return "checked"

    model = Recording([call("check"), "Done."])
    await host(Agent("a", model, tools=[check]))
    outcome = await client.run("a", "Go")
    notice = (await until(client, outcome.task_id, "core/notice")).event.extension_recorded.core.notice
    assert (notice.text, notice.kind) == ("The disk is nearly full.", "warning")
    assert spoken(model.requests[-1].messages) == ["Go", "check()", "-> checked"]
