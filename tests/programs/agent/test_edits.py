"""What an open task does when a deploy changes its agent."""

import subprocess
import sys

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Deny, Plugin
from tests.support.agents import Gate, Recording, crash, results, spoken
from tests.support.workflows import records


@pytest.mark.parametrize("on_edit", ["keep", "rerun"])
async def test_rerun_voids_steps_of_the_open_turn_only(client, host, on_edit):
    pay, look, send = Gate("pay"), Gate("look", read_only=True), Gate("send", approval=True)
    for gate in (pay, look, send):
        gate.open()
    script, tools = (
        [call("pay"), "Paid.", call("look"), call("send"), "Sent."],
        [pay.tool, look.tool, send.tool],
    )
    runner = await host(Agent("a", Recording(script), prompt="old", tools=tools, on_edit=on_edit))
    task_id = await client.create("a", "Pay")
    await client.wait(task_id)
    await client.send(task_id, "Now send")
    [request] = (await client.wait(task_id)).pending
    await crash(runner)
    await host(Agent("a", model := Recording(script), prompt="new", tools=tools, on_edit=on_edit))
    await client.answer(task_id, request.request_id, decision="allow")
    outcome = await client.wait(task_id)
    voided = records(await client.events(task_id), "steps_voided")
    if on_edit == "keep":
        assert (outcome.answer, model.requests[0].system, voided) == ("Sent.", "old", [])
    else:
        assert spoken(model.requests[0].messages) == ["Pay", "pay()", "-> pay finished", "Paid.", "Now send"]
        assert (model.requests[0].system, len(voided), pay.starts, send.starts) == ("new", 1, 1, 0)
    assert (await client.get(task_id)).status == pb.TASK_STATUS_WAITING


@pytest.mark.parametrize("on_edit", ["update", "rerun"])
async def test_a_new_prompt_serves_the_next_turn_and_the_conversation_stays(client, deploy, on_edit):
    script = ["One.", "Two."]
    await deploy(Agent("a", ScriptedModel(script), prompt="old", on_edit=on_edit))
    await client.wait(task_id := await client.create("a", "First"))
    await deploy(Agent("a", model := Recording(script), prompt="new", on_edit=on_edit))
    await client.send(task_id, "Second")
    assert (await client.wait(task_id)).answer == "Two."
    [request] = model.requests
    assert (request.system, spoken(request.messages)) == ("new", ["First", "One.", "Second"])


async def test_update_leaves_the_open_turn_its_prompt(client, deploy):
    (gate := Gate(approval=True)).open()
    script, options = [call("hold"), "Done.", "Again."], {"tools": [gate.tool], "on_edit": "update"}
    await deploy(Agent("a", ScriptedModel(script), prompt="old", **options))
    [request] = (await client.wait(task_id := await client.create("a", "Go"))).pending
    await deploy(Agent("a", model := Recording(script), prompt="new", **options))
    await client.answer(task_id, request.request_id, "allow")
    await client.wait(task_id)
    await client.send(task_id, "More")
    await client.wait(task_id)
    assert [request.system for request in model.requests] == ["old", "new"]


async def test_a_prompt_file_that_breaks_does_not_end_a_conversation(client, host, tmp_path):
    (prompt := tmp_path / "system.md").write_text("Be brief.")
    await host(Agent("a", model := Recording(["One.", "Two."]), prompt_dir=tmp_path, on_edit="update"))
    await client.wait(task_id := await client.create("a", "First"))
    prompt.write_bytes(b"\xff\xff")
    await client.send(task_id, "Second")
    assert ((await client.wait(task_id)).answer, model.requests[-1].system) == ("Two.", "Be brief.")


class Refunds:
    """An agent whose reply asks for an approved refund, a tool that does not exist, and a note."""

    def __init__(self):
        self.made = []

    def agent(self, name="refund", other="note", plugins=(), **options):
        async def act() -> str:
            self.made.append(name)
            return "Done."

        tools = [tool(act, name=name, approval=True, **options), tool(lambda: "Noted.", name=other)]
        model = ScriptedModel([[call("refund"), call("made_up"), call("note")], "Finished."])
        return Agent("a", model, tools=tools, plugins=plugins)


@pytest.mark.parametrize("renamed", [{"name": "repay"}, {"other": "remark"}])
async def test_an_open_call_waits_for_its_tool_and_goes_on_when_that_is_back(client, deploy, renamed):
    shop = Refunds()
    await deploy(shop.agent())
    [request] = (await client.run("a", "Go")).pending
    await deploy(shop.agent(**renamed))
    await client.answer(request.task_id, request.request_id, "allow")
    blocked = (await client.wait(request.task_id)).blocked
    assert (blocked.cause, shop.made) == (pb.BLOCK_CAUSE_TOOL_MISSING, [])
    assert "made_up" not in blocked.message
    await deploy(shop.agent("repay", aliases=["refund"]))
    assert ((await client.wait(request.task_id)).answer, shop.made) == ("Finished.", ["repay"])


async def test_a_denied_call_needs_no_tool(client, deploy):
    shop = Refunds()
    await deploy(shop.agent())
    [request] = (await client.run("a", "Go")).pending
    await deploy(shop.agent("repay"))
    await client.answer(request.task_id, request.request_id, "deny")
    assert (await client.wait(request.task_id)).answer == "Finished."
    assert any("declined" in each.note for each in results(await client.events(request.task_id)))


async def test_an_alias_is_not_offered_and_gets_round_no_gate(client, host):
    class Guard(Plugin):
        name = "guard"

        def before_tool(self, view, use):
            return Deny("No repayments.") if use.name == "repay" else None

    await host((shop := Refunds()).agent("repay", aliases=["refund"], plugins=[Guard()]))
    outcome = await client.run("a", "Go")
    said = str(results(await client.events(outcome.task_id)))
    assert (outcome.answer, shop.made) == ("Finished.", []) and "No repayments." in said
    assert "The tools are: repay, note" in said


@pytest.mark.parametrize(("aliases", "error"), [("old", TypeError), (["two words"], ValueError)])
def test_aliases_are_checked_where_they_are_written(aliases, error):
    with pytest.raises(error, match=r"aliases|cannot name"):
        tool(lambda: None, name="new", aliases=aliases)


APP = """
import asyncio, contextlib, sys
from noeta_server import Agent, tool
from noeta_server.plugins import Plugin
from noeta_server.programs.loading import load_programs

WORDS = frozenset("alpha beta gamma delta epsilon".split())

@tool
def first(tags: frozenset[str] = WORDS): return {result}

@tool
def second(): return 2

class Tagged(Plugin):
    name, arguments = "tagged", {{"tags": WORDS}}

agent = Agent("a", "openai:gpt-5", tools=[{tools}], plugins=[Tagged()])
print(asyncio.run(load_programs([agent], contextlib.AsyncExitStack()))["a"].info.version)
"""


@pytest.mark.long
def test_a_version_follows_the_code_and_not_the_hash_seed_or_the_order_of_tools(tmp_path, monkeypatch):
    def version(seed, tools="first, second", result=1):
        (app := tmp_path / f"app{seed}.py").write_text(APP.format(tools=tools, result=result))
        monkeypatch.setenv("PYTHONHASHSEED", str(seed))
        return subprocess.run([sys.executable, app], capture_output=True, check=True).stdout

    assert version(1) == version(2) == version(3, tools="second, first") != version(4, result=2)


async def test_a_build_names_every_version_and_a_pinned_task_waits_for_its_own(client, host):
    agents = [Agent("a", ScriptedModel([word] * 2), on_edit="pin") for word in ("Old.", "New.")]
    old = await host(agents[0], build="release/1 #a")
    await client.wait(task_id := await client.create("a", "First"))
    await crash(old)
    await host(agents[1], build="release/2")
    await client.send(task_id, "Second")
    assert (await client.run("a", "Another")).answer == "New."
    task = await client.get(task_id)
    assert (task.version, task.pinned, task.status) == ("release/1 #a", True, pb.TASK_STATUS_READY)
    await host(agents[0], build="release/1 #a")
    assert (await client.wait(task_id)).answer == "Old."
