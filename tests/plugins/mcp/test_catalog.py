"""Which tools and instructions a model gets, as a server changes or is down."""

import json

import pytest
from mcp.server.mcpserver import Context

from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.startup import StartupError
from tests.support.agents import crash, until
from tests.support.mcp_tasks import begin, caller, offered, result_of, text, use


def version(runner):
    return runner.describe().agents[0].version


async def approve(client, task_id):
    [request] = (await client.wait(task_id)).pending
    await client.answer(task_id, request.request_id, "allow")


async def test_allow_and_deny_lists(site, client, host):
    await host(agent := caller(site, tools=["echo", "hold"], exclude=["hold"]))
    assert await offered(client, agent) == ["s__echo"]
    assert "There is no tool named" in text(await use(client, "hold", n=1))
    for option in ("tools", "exclude"):
        with pytest.raises(StartupError, match="no tool 'ehco'"):
            await host(caller(site, **{option: ["ehco"]}))


async def test_every_page_is_read_and_unusable_tools_are_left_out(site, client, host, caplog):
    def tool(name, **schema):
        return {"name": name, "inputSchema": {"type": "object", **schema}}

    pages = {
        None: {"tools": [tool("one"), {"name": "bare"}], "nextCursor": "2"},
        "2": {"tools": [tool("odd", properties={"n": {"type": 5}}), tool("one"), tool("two")]},
    }
    site.forced["tools/list"] = lambda params: (
        {"ttlMs": 0, "cacheScope": "private"} | pages[params.get("cursor")]
    )
    await host(agent := caller(site))
    assert await offered(client, agent) == ["s__one", "s__two"]
    assert all(f"{name!r} is left out" in caplog.text for name in ("bare", "odd", "one"))


@pytest.mark.parametrize("site", ["current", "legacy"], indirect=True)
async def test_instructions_reach_the_model_and_the_log(site, client, host):
    await host(agent := caller(site))
    await client.wait(task_id := await client.create("a", "Hello"))
    system = agent.model.requests[-1].system
    assert system.startswith("Be brief.\n\n") and system.endswith("\nEcho before you hold.")
    assert "Echo before you hold." in str(await client.events(task_id))


@pytest.mark.long
@pytest.mark.parametrize("site", ["current", "legacy"], indirect=True)
async def test_a_changed_list_keeps_the_version_and_open_calls(site, client, host):
    @site.server.tool()
    async def swap(ctx: Context) -> None:
        site.server.add_tool(lambda: "new", name="fresh")
        site.server.remove_tool("echo")
        await (ctx.session.send_tool_list_changed() if site.legacy else ctx.notify_tools_changed())

    runner = await host(agent := caller(site, approval=["echo"]))
    before = version(runner)
    await client.wait(waiting := await begin(client, "echo", text="hi"))
    running = await begin(client, "hold", n=1)
    await site.held.get()
    await use(client, "swap")
    while await offered(client, agent) != ["s__fresh", "s__hold", "s__swap"]:
        pass
    assert text(await use(client, "fresh")) == "new"
    site.release.set()
    assert text(await result_of(client, running)) == "1"
    # The task that was running all along was sent the new list too.
    assert "s__fresh" in [spec.name for spec in agent.model.requests[-1].tools]
    await approve(client, waiting)
    assert "Unknown tool" in text(await result_of(client, waiting))
    site.server.add_tool(lambda: "", name="echo")
    assert version(await host(caller(site, approval=["echo"]))) == before


@pytest.mark.long
@pytest.mark.parametrize("site", ["current", "legacy"], indirect=True)
async def test_a_restarted_servers_new_tools_and_instructions_are_taken_up(site, client, host):
    await host(agent := caller(site, deferred=True))
    await site.stop()
    site.server.add_tool(lambda: "new", name="fresh")
    site.server._lowlevel_server.instructions = "Try fresh."
    await site.start()
    while "s__fresh" not in str(agent.model.requests[-1].tools if agent.model.requests else ""):
        assert text(await use(client, "echo", text="hi")) == "hi"
    assert agent.model.requests[-1].system.endswith("\nTry fresh.")


@pytest.mark.long
async def test_tasks_wait_for_a_server_that_is_down_at_the_start(site, client, host):
    first = await host(caller(site, approval=["echo"]))
    before = version(first)
    await client.wait(approved := await begin(client, "echo", text="hi"))
    first.drain()
    await first.wait()
    await crash(first)
    await site.stop()
    runner = await host(agent := caller(site, approval=["echo"]), Agent("other", ScriptedModel(["Fine."])))
    assert version(runner) == before
    await approve(client, approved)
    site.release.set()
    new, unwanted = await begin(client, "hold", n=1), await begin(client, "hold", n=2)
    for task_id in (approved, new, unwanted):
        assert "cannot connect" in str(await until(client, task_id, "core/notice"))
    assert (await client.run("other", "Hello")).answer == "Fine."
    await client.cancel(unwanted)
    assert (await client.wait(unwanted)).status == "cancelled"
    assert not agent.model.requests
    await site.start()
    assert text(await result_of(client, approved)) == "hi"
    assert text(await result_of(client, new)) == "1"


@pytest.mark.long
async def test_a_misspelt_guard_that_is_found_late_makes_every_call_ask(site, client, host, caplog):
    await site.stop()
    await host(caller(site, exclude=["ehco"]))
    await site.start()
    assert (await client.wait(await begin(client, "echo", text="hi"))).pending
    assert "no tool 'ehco'" in caplog.text


@pytest.mark.long
@pytest.mark.parametrize("status", [401, 403])
async def test_a_server_that_refuses_the_runner_holds_up_only_its_own_agent(site, client, host, status):
    site.forced["tools/list"] = status
    await host(caller(site), Agent("other", ScriptedModel(["Fine."])))
    waiting = await begin(client, "echo", text="hi")
    assert f"HTTP {status}" in str(await until(client, waiting, "core/notice"))
    assert (await client.run("other", "Hello")).answer == "Fine."
    site.forced.clear()
    assert text(await result_of(client, waiting)) == "hi"


@pytest.mark.long
async def test_a_draft_4_tool_with_a_unicode_pattern_is_checked_and_can_return_a_pdf(site, client, host):
    properties = {"name": {"pattern": r"^\p{L}+$"}, "n": {"minimum": 0, "exclusiveMinimum": True}}
    schema = {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "object",
        "properties": properties,
    }
    listing = {"ttlMs": 0, "cacheScope": "private", "tools": [{"name": "get", "inputSchema": schema}]}
    resource = {"uri": "file:///a.pdf", "mimeType": "application/pdf", "blob": "JVBERi0xLjcK"}
    site.forced["tools/list"] = lambda _: listing
    site.forced["tools/call"] = lambda _: {"content": [{"type": "resource", "resource": resource}]}
    await host(caller(site))
    for arguments, place in (({"name": "a-b"}, "$.name"), ({"n": 0}, "$.n")):
        assert place in text(
            await result_of(client, await client.create("a", json.dumps(["s__get", arguments])))
        )
    task_id = await client.create("a", json.dumps(["s__get", {"name": "Zoë", "n": 1}]))
    [block] = (await result_of(client, task_id)).result.content
    assert block.document.data == b"%PDF-1.7\n"
