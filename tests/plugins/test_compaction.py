import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_server import Agent, tool
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.plugins import Compaction, Deny, Plugin
from tests.support.agents import Recording, crash, reply, results, spoken
from tests.support.logs import names
from tests.support.providers import Call, MockProvider, Think


@tool(read_only=True)
async def fetch(size: int) -> str:
    return "".join(f"{n % 1000:03} " for n in range(size // 4))


def working(rounds, size, say=""):
    def script(request):
        if request.purpose == "summary":
            return reply("Things happened.", output=1000)
        return (
            [say or ".", call("fetch", size=size), call("fetch", size=size)]
            if request.replies < rounds
            else "Done."
        )

    return script


def assert_whole_exchanges(messages):
    asked = []
    for message in messages:
        assert [b.tool_result.call_id for b in message.content if b.HasField("tool_result")] == asked
        asked = [block.tool_use.id for block in message.content if block.HasField("tool_use")]


async def test_old_results_become_stubs_that_the_model_can_read_back(client, host):
    script = [*[call("fetch", size=4000)] * 7, call("read_result", call_id="call_1"), "Done."]
    model = Recording(script, context_window=10_000)
    await host(Agent("a", model, tools=[fetch]))
    log = await client.events((await client.run("a", "Go")).task_id)
    assert "compaction/elided" in names(log) and "Compacted" not in names(log)
    assert "Removed to make room" in spoken(model.requests[-1].messages)[2]
    assert "read_result" in [spec.name for spec in model.requests[-1].tools]
    assert text_of(results(log)[-1].result.content) == await fetch(4000)


async def test_summaries_keep_a_long_task_inside_its_window_and_are_counted_once(client, host):
    model = Recording(working(40, 200, say="x" * 2000), context_window=5_000)
    await host(Agent("a", model, tools=[fetch]))
    outcome = await client.run("a", "The original request")
    log = await client.events(outcome.task_id)
    assert outcome.answer == "Done." and names(log).count("Compacted") >= 3
    for request in model.requests:
        assert_whole_exchanges(request.messages)
        assert sum(message.ByteSize() for message in request.messages) < 5_000 * 4
    first, summary, *_ = spoken(model.requests[-1].messages)
    assert first == "The original request" and summary.endswith("Things happened.")
    replies = sum(r.event.model_replied.response.usage.output for r in log)
    summaries = sum(r.event.compacted.usage.output for r in log)
    assert summaries == 1000 * names(log).count("core/spent")
    assert (await client.get(outcome.task_id)).usage.output == replies + summaries


async def test_the_latest_request_is_kept_and_memory_is_attached_after(client, host):
    class Memory(Plugin):
        name = "memory"

        def on_start(self, view):
            view.record("recalled", message=text_message("They like tea.", pb.ORIGIN_MEMORY))

    work = working(12, 40, say="x" * 2000)
    model = Recording(
        lambda request: work(request) if request.replies or request.purpose != "turn" else "Hi.",
        context_window=5_000,
    )
    agent = Agent("a", model, tools=[fetch], plugins=[Memory()])
    runner = await host(agent)
    task_id = await client.create("a", "First")
    await client.wait(task_id)
    await client.send(task_id, "Second")
    await client.wait(task_id)
    compacted = (await client.events(task_id))[
        names(await client.events(task_id)).index("Compacted")
    ].event.compacted
    assert [spoken(part) for part in (compacted.lead, compacted.kept, compacted.after)] == [
        ["First"],
        ["Second"],
        ["They like tea."],
    ]
    next_request = model.requests[[r.purpose for r in model.requests[::-1]].index("summary") * -1]
    said = spoken(next_request.messages)
    assert (said[0], said[2], said[-1]) == ("First", "Second", "They like tea.")
    await crash(runner)
    await host(agent)
    live = spoken(model.requests[-1].messages)
    await client.send(task_id, "Third")
    await client.wait(task_id)
    assert spoken(model.requests[-1].messages) == [*live, "Done.", "Third"]


async def test_compact_on_request_uses_no_reply_and_leaves_the_script_where_it_was(client, host):
    model = Recording(["One.", "Two."])
    await host(Agent("a", model))
    task_id = await client.create("a", "Hello")
    await client.wait(task_id)
    await client.send(task_id, "/Compact keep the names")
    await client.wait(task_id)
    tail = ["core/spent", "Compacted", "core/notice", "core/turn_done", "Waiting"]
    assert names(await client.events(task_id))[-5:] == tail
    assert model.requests[-1].system.endswith("keep the names")
    await client.send(task_id, "More")
    assert (await client.wait(task_id)).answer == "Two."
    assert "One." not in spoken(model.requests[-1].messages)


def limited(script, limit=20_000):
    def check(request):
        if sum(message.ByteSize() for message in request.messages) > limit:
            raise ModelError("prompt is too long", "overflow")
        return script(request)

    return check


async def test_a_prompt_that_alone_overflows_fails_its_turn_and_not_the_next(client, host):
    model = Recording(limited(lambda request: "Fine."), context_window=5_000)
    await host(Agent("a", model))
    task_id = await client.create("a", "x" * 100_000)
    assert (await client.wait(task_id)).error.startswith("context_overflow")
    assert [request.purpose for request in model.requests] == ["turn"] * 3
    await client.send(task_id, "Never mind")
    assert (await client.wait(task_id)).answer == "Fine."


@pytest.mark.parametrize("window", [5_000, 1_000_000, None])
async def test_a_result_that_alone_overflows_is_shortened_whatever_the_stated_window(client, host, window):
    await host(Agent("a", ScriptedModel(limited(working(1, 40_000)), context_window=window), tools=[fetch]))
    outcome = await client.run("a", "Go")
    assert outcome.answer == "Done."
    assert names(await client.events(outcome.task_id)).count("core/retry") <= 2


async def test_a_tool_that_always_overflows_is_no_paid_loop(client, host):
    def always(request):
        raise ModelError("prompt is too long", "overflow")

    model = Recording(always)
    await host(Agent("a", model))
    outcome = await client.run("a", "Go")
    assert outcome.error.startswith("context_overflow") and len(model.requests) == 3


@pytest.mark.parametrize("change", ["elide", "summary", "erasure", "tools", "model"])
async def test_thinking_whose_prefix_changed_is_left_out(client, host, monkeypatch, change):
    class Block(Plugin):
        name = "block"

        def on_input(self, view, item):
            return Deny("no") if "forbidden" in str(item) else None

    with MockProvider() as provider:
        for name, value in provider.environment.items():
            monkeypatch.setenv(name, value)
        provider.script(
            *[[Think("Hm."), Call("fetch", '{"size":8000}')]] * 2, [Think("So."), "One."], *["Two."] * 9
        )
        window = {
            "elide": Compaction(window=6_000, summarize_at=9),
            "summary": Compaction(window=4_000, elide_at=9),
        }

        def agent(tools, *plugins):
            return Agent("a", provider.model("anthropic"), tools=tools, plugins=[Block(), *plugins])

        runner = await host(agent([fetch]))
        task_id = await client.create("a", "Go")
        await client.wait(task_id)
        assert provider.requests[-1].text.count("signature") == 2
        if change == "model":
            await client.signal(task_id, "config", {"model": f"anthropic:{provider.url.rpartition(':')[2]}"})
        elif change == "erasure":
            await client.send(task_id, "forbidden")
        else:
            await crash(runner)
            await host(agent([], Compaction()) if change == "tools" else agent([fetch], window[change]))
        await client.wait(task_id)
        await client.send(task_id, "/compact" if change == "summary" else "More")
        await client.wait(task_id)
        await client.send(task_id, "And more")
        assert (await client.wait(task_id)).answer == "Two."
        assert provider.refusals == []
        assert provider.requests[-1].text.count("signature") == (3 if change == "erasure" else 0)
