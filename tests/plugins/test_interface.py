import asyncio
import json

import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_server import Agent, ToolOutput, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Allow, Ask, Deny, Plugin, Rewrite
from noeta_server.startup import StartupError
from tests.support.agents import Gate, Recording, crash, results, spoken, until
from tests.support.logs import names


@tool
async def echo(text: str) -> str:
    return text


def plugin(name, **members):
    """A plugin made of functions that take no `self`."""
    members = {key: staticmethod(value) if callable(value) else value for key, value in members.items()}
    return type(name, (Plugin,), {"name": name, **members})()


def counter(name="count", **members):
    return plugin(name, initial=lambda: 0, reduce=lambda state, record: state + 1, **members)


async def test_a_record_lands_in_the_append_of_its_event_and_is_folded_after_a_crash(client, host):
    seen = []
    count = counter(
        after_tool=lambda view, use, output: view.record("called", {"id": 9007199254740993}),
        before_model=lambda view: seen.append(view.state),
    )
    agent = Agent("a", ScriptedModel([call("echo", text="x"), "One.", "Two."]), tools=[echo], plugins=[count])
    runner = await host(agent)
    task_id = await client.create("a", "Go")
    await client.wait(task_id)
    await crash(runner)
    await host(agent)
    await client.send(task_id, "More")
    await client.wait(task_id)
    log = await client.events(task_id)
    at = names(log).index("count/called")
    assert names(log)[at + 1] == "ToolFinished" and log[at].at == log[at + 1].at
    assert log[at].event.extension_recorded.plugin.data_json == '{"id":9007199254740993}'
    assert seen == [0, 1, 1]


async def test_a_reducer_sees_only_its_own_records_and_those_it_folds(client, host):
    def keeper(name, *folds):
        return plugin(
            name,
            folds=folds,
            initial=list,
            reduce=lambda state, record: [*state, f"{record.extension}.{record.kind}"],
            on_answer=lambda view, answer: states.update({name: view.state}),
        )

    states = {}
    writer = plugin("writer", on_start=lambda view: view.record("hello"))
    await host(
        Agent(
            "a", ScriptedModel(["Hi."]), plugins=[writer, keeper("deaf"), keeper("keen", "writer", "inbox")]
        )
    )
    await client.run("a", "Go")
    assert states == {"deaf": [], "keen": ["writer.hello", "inbox.message"]}


def fail(*_):
    raise RuntimeError("oops")


@pytest.mark.parametrize(
    ("gates", "result"),
    [
        ([lambda v, use: Deny("not today")], "denied: not today"),
        ([fail], "oops"),
        ([lambda v, use: asyncio.Event().wait()], "TimeoutError"),
        ([lambda v, use: "yes"], "it must return Allow"),
        ([lambda v, use: Rewrite({"text": "changed"})], "changed"),
        ([lambda v, use: Rewrite({"wrong": 1})], "Invalid arguments"),
        ([lambda v, use: Rewrite({"text": object()})], "not JSON"),
        ([lambda v, use: Allow(), lambda v, use: Deny("no")], "denied: no"),
        (
            [
                lambda v, use: Deny("rm") if "rm" in use.input_json else None,
                lambda v, use: Rewrite({"text": "rm"}),
            ],
            "denied: rm",
        ),
    ],
)
async def test_gates(client, host, gates, result):
    plugins = [plugin(f"gate{number}", before_tool=gate) for number, gate in enumerate(gates)]
    await host(
        Agent("a", ScriptedModel([call("echo", text="x"), "Ok."]), tools=[echo], plugins=plugins),
        hook_timeout_s=0.01,
    )
    log = await client.events((await client.run("a", "Go")).task_id)
    assert result in text_of(results(log)[0].result.content)
    started = [r.event.tool_started.call.input_json for r in log if r.event.HasField("tool_started")]
    assert started == (['{"text":"changed"}'] if result == "changed" else [])


@pytest.mark.parametrize(
    "hooks", [{"before_model": lambda view: Deny("no")}, {"on_answer": lambda view, answer: "[redacted]"}]
)
async def test_a_turn_does_not_go_past_a_hook_whose_result_would_be_ignored(client, host, hooks):
    await host(Agent("a", ScriptedModel(["hunter2"]), plugins=[plugin("p", **hooks)]))
    outcome = await client.run("a", "Go")
    assert (outcome.status, outcome.answer) == ("failed", "")
    assert "it must return None" in outcome.error


async def test_a_gate_can_waive_or_demand_approval(client, host):
    guarded, script = tool(echo.__wrapped__, approval=True), ScriptedModel([call("echo", text="x"), "Ok."])
    lax = Agent("lax", script, tools=[guarded], plugins=[plugin("p", before_tool=lambda v, use: Allow())])
    strict = Agent(
        "strict", script, tools=[echo], plugins=[plugin("p", before_tool=lambda v, use: Ask("Sure?"))]
    )
    await host(lax, strict)
    assert (await client.run("lax", "Go")).status == "done"
    assert [request.prompt for request in (await client.run("strict", "Go")).pending] == ["Sure?"]


async def test_a_person_is_still_asked_when_what_a_gate_shows_is_not_json(client, host):
    gate = plugin("p", before_tool=lambda v, use: Ask("Sure?", show={"odd": object(), "rows": [1]}))
    await host(Agent("desk", ScriptedModel([call("echo", text="x")]), tools=[echo], plugins=[gate]))
    [request] = (await client.run("desk", "Go")).pending
    shown = json.loads(request.detail_json)
    assert (shown["odd"].startswith("[cannot be shown"), shown["rows"]) == (True, [1])


@pytest.mark.parametrize(
    ("hook", "shown"), [(lambda v, use, output: ToolOutput("[redacted]"), "[redacted]"), (fail, "withheld")]
)
async def test_after_tool_keeps_a_secret_out_of_the_log_even_when_it_fails(client, host, hook, shown):
    @tool
    async def secret() -> str:
        return "hunter2"

    await host(
        Agent(
            "a",
            ScriptedModel([call("secret"), "Ok."]),
            tools=[secret],
            plugins=[plugin("p", after_tool=hook)],
        )
    )
    log = await client.events((await client.run("a", "Go")).task_id)
    assert shown in str(log) and "hunter2" not in str(log)


async def test_a_result_is_committed_while_the_next_steps_hook_is_slow(client, host):
    release = asyncio.Event()

    async def slow(view):
        if view.task.replies:
            await release.wait()

    await host(
        Agent(
            "a",
            ScriptedModel([call("echo", text="x"), "Ok."]),
            tools=[echo],
            plugins=[plugin("p", before_model=slow)],
        )
    )
    task_id = await client.create("a", "Go")
    await until(client, task_id, "ToolFinished")
    release.set()
    assert (await client.wait(task_id)).answer == "Ok."


async def test_a_blocked_message_is_erased_with_its_expansion_and_every_reducer_hears(client, host):
    def expand(view, item):
        view.record(
            "expanded",
            message=text_message(f"about {text_of(item.body.message.message.content)}", pb.ORIGIN_INLINE),
        )

    states = []
    block = plugin("block", on_input=lambda v, item: Deny("rude") if "bad" in str(item) else None)
    count = counter(on_answer=lambda view, answer: states.append(view.state))
    model = Recording(["Hi."])
    await host(Agent("a", model, plugins=[plugin("expand", on_input=expand), block, count]))
    task_id = await client.create("a", "bad words")
    assert (await client.wait(task_id)).error.startswith("blocked")
    await client.send(task_id, "good words")
    assert (await client.wait(task_id)).answer == "Hi."
    assert [spoken(request.messages) for request in model.requests] == [["good words", "about good words"]]
    assert states == [1]


async def test_a_runner_without_a_pinned_plugin_blocks_the_task(client, host):
    gate = Gate(approval=True)
    gate.open()
    script = ScriptedModel([call("hold"), "Done."])
    old = Agent("a", script, tools=[gate.tool], plugins=[counter()])
    runner = await host(old)
    outcome = await client.run("a", "Go")
    await crash(runner)
    runner = await host(Agent("a", script, tools=[gate.tool]))
    await client.answer(outcome.task_id, outcome.pending[0].request_id, decision="allow")
    blocked = (await client.wait(outcome.task_id)).blocked
    assert (blocked.cause, gate.starts) == (pb.BLOCK_CAUSE_PLUGIN_MISSING, 0)
    assert (await client.run("a", "Another")).pending
    await crash(runner)
    await host(old)
    assert (await client.wait(outcome.task_id)).answer == "Done." and gate.starts == 1


async def test_a_changed_plugin_is_recorded_and_the_waiting_task_goes_on(client, host):
    gate = Gate(approval=True)
    gate.open()
    script = ScriptedModel([call("hold"), "Done."])
    runner = await host(Agent("a", script, tools=[gate.tool], plugins=[counter()]))
    outcome = await client.run("a", "Go")
    await crash(runner)
    await host(
        Agent("a", script, tools=[gate.tool, echo], plugins=[counter(version="2", arguments={"n": 1})])
    )
    await client.answer(outcome.task_id, outcome.pending[0].request_id, decision="allow")
    assert (await client.wait(outcome.task_id)).answer == "Done." and gate.starts == 1
    pins = [
        pin
        for r in await client.events(outcome.task_id)
        for pin in r.event.extension_recorded.core.plugins.pins
    ]
    assert [(p.version, p.arguments_json) for p in pins if p.name == "count"] == [("1", ""), ("2", '{"n":1}')]


async def test_a_deferred_tool_is_sent_only_once_it_is_loaded(client, host):
    model = Recording([call("load_tools", names=["echo"]), call("echo", text="x"), "Done."])
    await host(Agent("a", model, tools=[tool(echo.__wrapped__, deferred=True)]))
    log = await client.events((await client.run("a", "Go")).task_id)
    assert results(log)[0].result.content[0].tool_reference.tool_name == "echo"
    assert [[spec.name for spec in r.tools] for r in model.requests[:2]] == [
        ["load_tools"],
        ["echo", "load_tools"],
    ]


@pytest.mark.parametrize(
    ("file", "data"),
    [("system.md", b"Be kind.\nBe brief.\n"), ("System.TXT", b"\xef\xbb\xbfBe kind.\r\nBe brief.\r\n\r\n")],
)
async def test_a_prompt_file_is_read_at_a_tasks_start_and_then_kept(client, host, tmp_path, file, data):
    (tmp_path / file).write_bytes(data)
    model = Recording(lambda request: "Hi.")
    await host(Agent("a", model, prompt="default", prompt_dir=tmp_path))
    task_id = await client.create("a", "Go")
    await client.wait(task_id)
    (tmp_path / file).write_text("Be bold.")
    await client.send(task_id, "More")
    await client.wait(task_id)
    await client.run("a", "Go")
    assert [request.system for request in model.requests] == ["Be kind.\nBe brief."] * 2 + ["Be bold."]


async def test_a_prompt_file_that_is_not_utf8_is_named(host, tmp_path):
    (tmp_path / "system.md").write_text("Hello", encoding="utf-16")
    with pytest.raises(StartupError, match=r"system\.md is not UTF-8"):
        await host(Agent("a", ScriptedModel([]), prompt_dir=tmp_path))


async def test_a_hook_can_spawn_a_child_whose_report_opens_a_turn(client, host):
    spawner = plugin("p", on_start=lambda view: view.spawn("child", "Look"))
    parent = Agent(
        "a", ScriptedModel(lambda request: json.dumps(spoken(request.messages))), plugins=[spawner]
    )
    await host(parent, Agent("child", ScriptedModel(["Found it."])))
    outcome = await client.run("a", "Go")
    assert outcome.status == "done" and "Found it." in outcome.answer
