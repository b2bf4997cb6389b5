"""Forks, snapshots and blobs."""

import pytest

from noeta_client import Image
from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin
from tests.support.agents import Gate, Recording, crash, results, spoken
from tests.support.logs import names


class Tally(Plugin):
    """Counts turns, and the records that this process has folded."""

    name = "tally"

    def __init__(self, version="1", container=list):
        self.version, self.container, self.folded, self.seen = version, container, 0, None

    def initial(self):
        return self.container([0])

    def reduce(self, state, record):
        self.folded += 1
        return self.container([state[0] + 1])

    def before_model(self, view):
        self.seen = view.state
        view.record("turn")


async def test_a_rewind_is_a_pointer_that_carries_the_conversation_and_plugin_state(client, host):
    model, tally = Recording(lambda request: f"Reply {request.replies}"), Tally()
    await host(Agent("a", model, plugins=[tally]))
    source = await client.create("a", "One")
    await client.wait(source)
    through = (await client.get(source)).last_seq
    await client.send(source, "Two")
    await client.wait(source)
    fork = await client.fork(source, "Other", through=through)
    await client.wait(fork)
    second = await client.fork(fork, "Again")
    assert (await client.wait(second)).answer == "Reply 2"
    assert spoken(model.requests[-1].messages) == ["One", "Reply 0", "Other", "Reply 1", "Again"]
    log = await client.events(second)
    assert tally.seen == [2] and "One" not in str(log)
    assert log[0].event.task_created.history_through == (await client.get(fork)).last_seq


async def test_a_fork_carries_no_grant_timer_or_spend(client, host):
    @tool(approval=True)
    async def remind(ctx: ToolContext) -> str:
        ctx.set_timer("later", 3600, "Wake up")
        return "set"

    await host(Agent("a", ScriptedModel([call("remind"), "Set."] * 2), tools=[remind]))
    source = await client.create("a", "Go")
    await client.answer(
        source, (await client.wait(source)).pending[0].request_id, decision="allow", always=True
    )
    await client.wait(source)
    assert (await client.get(source)).HasField("wake_at")
    fork = await client.fork(source)
    await client.wait(fork)
    task = await client.get(fork)
    assert not task.HasField("wake_at") and task.usage.output == 0
    await client.send(fork, "Again")
    assert [request.tool for request in (await client.wait(fork)).pending] == ["remind"]


async def test_a_fork_of_a_failed_task_goes_on_without_repeating_its_effects(client, host):
    gate = Gate()
    gate.open()
    await host(Agent("a", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool]))
    failed = await client.run("a", "Go", config={"max_turns": 1})
    outcome = await client.wait(await client.fork(failed.task_id))
    assert (failed.status, outcome.answer, gate.starts) == ("failed", "Done.", 1)


@pytest.mark.parametrize(
    ("version", "container", "from_snapshot"), [("1", list, True), ("2", list, False), ("1", tuple, False)]
)
async def test_a_cold_runner_uses_a_snapshot_only_when_it_is_right(
    client, host, version, container, from_snapshot
):
    def agent(tally):
        return Agent("a", ScriptedModel(lambda request: "Hi."), plugins=[tally])

    runner = await host(agent(Tally(container=container)))
    task_id = await client.create("a")
    for text in ["Hello", "/compact"] * 25:
        await client.send(task_id, text)
        await client.wait(task_id)
    await crash(runner)
    await host(agent(tally := Tally(version, container)))
    await client.send(task_id, "More")
    await client.wait(task_id)
    assert tally.seen == container([50]) and (tally.folded < 25) == from_snapshot


async def test_a_13_mb_result_is_a_preview_that_any_runner_can_read_on_from(client, host):
    text = "é" + "x" * 13_000_000 + "THE END"

    @tool
    async def dump() -> str:
        return text

    script = [call("dump"), "Long.", call("read_result", call_id="call_1", offset=len(text) - 10), "Read."]
    runner = await host(agent := Agent("a", ScriptedModel(script), tools=[dump]))
    source = await client.create("a", "Go")
    await client.wait(source)
    [preview] = results(await client.events(source))
    assert len(text_of(preview.result.content)) <= 50_000
    assert await client.get_blob(preview.result.blob_id) == text.encode()
    await crash(runner)
    await host(agent)
    fork = await client.fork(source, "The rest?")
    await client.wait(fork)
    assert text_of(results(await client.events(fork))[0].result.content) == "xxxTHE END"


async def test_ten_large_messages_are_taken_and_read_by_a_client_with_default_limits(client, host):
    gate, model = Gate(), Recording([call("hold"), "One.", "Two."])
    await host(Agent("a", model, tools=[gate.tool]))
    task_id = await client.create("a", "Go")
    await gate.entered.wait()
    for digit in "0123456789":
        await client.send(task_id, digit * 1_000_000)
    gate.open()
    assert (await client.wait(task_id)).answer == "Two."
    assert [text[0] for text in spoken(model.requests[-1].messages)[-10:]] == list("0123456789")
    assert names(await client.events(task_id)).count("InputTaken") > 4


async def test_large_images_are_blobs_in_the_log_and_bytes_for_the_model(client, host):
    sent, made = b"\x89PNG" + b"a" * 5_000_000, b"\x89PNG" + b"b" * 5_000_000

    @tool
    async def photo() -> pb.Block:
        return pb.Block(image=Image(media_type="image/png", data=made))

    model = Recording([call("photo"), "Nice."])
    await host(Agent("a", model, tools=[photo]))
    outcome = await client.run("a", "Look", images=[Image(media_type="image/png", data=sent)])
    asked, _, answered = model.requests[-1].messages
    assert (asked.content[1].image.data, answered.content[0].tool_result.content[0].image.data) == (
        sent,
        made,
    )
    assert sum(recorded.ByteSize() for recorded in await client.events(outcome.task_id)) < 10_000
