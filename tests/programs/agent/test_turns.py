import asyncio
import itertools

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, tool
from noeta_server.models import Model, ModelError, ScriptedModel, call
from tests.support.agents import Gate, Recording, Stalling, reply, spoken, until
from tests.support.logs import names


@tool
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


async def test_a_one_shot_task_logs_every_step_with_one_commit_each(client, host):
    await host(Agent("a", ScriptedModel([call("add", a=1, b=2), "Three."]), tools=[add]))
    outcome = await client.run("a", "1 + 2?")
    assert (outcome.status, outcome.answer) == ("done", "Three.")
    log = await client.events(outcome.task_id)
    commits = [names(group) for _, group in itertools.groupby(log, lambda recorded: recorded.at)]
    assert commits == [
        ["TaskCreated"],
        ["core/prompts", "core/plugins", "InputTaken", "ModelCalled"],
        ["ModelReplied", "ToolStarted"],
        ["ToolFinished", "ModelCalled"],
        ["ModelReplied", "TaskEnded"],
    ]


async def test_an_interactive_task_keeps_its_conversation_between_turns(client, host):
    model = Recording(["Hi.", "Bye."])
    await host(Agent("a", model, prompt="Be brief."))
    task_id = await client.create("a", "Hello")
    assert (await client.wait(task_id)).answer == "Hi."
    await client.send(task_id, "Goodbye")
    outcome = await client.wait(task_id)
    assert (outcome.status, outcome.answer) == ("waiting", "Bye.")
    assert spoken(model.requests[-1].messages) == ["Hello", "Hi.", "Goodbye"]
    assert model.requests[-1].system == "Be brief."


async def test_a_task_created_with_no_message_waits_for_one(client, host):
    await host(Agent("a", ScriptedModel(["Hi."])))
    task_id = await client.create("a")
    assert (await client.wait(task_id)).status == "waiting"
    await client.send(task_id, "Hello")
    assert (await client.wait(task_id)).answer == "Hi."


async def test_now_joins_after_the_results_and_next_turn_waits(client, host):
    gate, model = Gate(), Recording([call("hold"), "First.", "Second."])
    await host(Agent("a", model, tools=[gate.tool]))
    task_id = await client.create("a", "Go", config={"one_shot": True})
    await gate.entered.wait()
    await client.send(task_id, "later")
    await client.send(task_id, "now", when="now")
    gate.open()
    outcome = await client.wait(task_id)
    assert (outcome.status, outcome.answer) == ("done", "Second.")
    said = spoken(model.requests[-1].messages)
    assert said in (
        ["Go", "hold()", "-> hold finished", "now", "First.", "later"],
        # The step may have been committed before the runner heard of the posts.
        ["Go", "hold()", "-> hold finished", "First.", "later", "now"],
    )


async def test_max_turns_fails_the_turn_and_the_next_message_starts_afresh(client, host):
    await host(Agent("a", ScriptedModel([call("add", a=1, b=1)] * 2 + ["Two."]), tools=[add]))
    task_id = await client.create("a", "Go", config={"max_turns": 2})
    outcome = await client.wait(task_id)
    assert outcome.status == "waiting" and outcome.error.startswith("max_turns")
    await client.send(task_id, "Go on")
    outcome = await client.wait(task_id)
    assert outcome.answer == "Two." and not outcome.error


async def test_a_reply_cut_at_the_output_limit_is_continued_and_joined(client, host):
    cut = pb.STOP_REASON_MAX_TOKENS
    await host(Agent("a", ScriptedModel([reply("One, ", cut), reply("two, ", cut), "three."])))
    outcome = await client.run("a", "Count")
    assert outcome.answer == "One, two, three."
    assert names(await client.events(outcome.task_id)).count("core/continue") == 2


async def test_continuing_stops_after_three_times_and_says_so(client, host):
    await host(Agent("a", ScriptedModel(lambda request: reply("x", pb.STOP_REASON_MAX_TOKENS))))
    outcome = await client.run("a", "Count")
    log = names(await client.events(outcome.task_id))
    assert (outcome.answer, log.count("core/continue"), log[-2]) == ("xxxx", 3, "core/notice")


async def test_an_empty_reply_is_nudged_once_and_is_never_a_silent_success(client, host):
    await host(Agent("a", ScriptedModel(lambda request: reply("", output=7))))
    outcome = await client.run("a", "Hello")
    assert outcome.status == "failed" and outcome.error.startswith("llm_error")
    assert (await client.get(outcome.task_id)).usage.output == 14
    task_id = await client.create("a", "Hello")
    await client.wait(task_id)
    tail = ["ModelCalled", "core/continue", "ModelCalled", "core/turn_done", "Waiting"]
    assert names(await client.events(task_id))[-5:] == tail


async def test_a_refusal_fails_the_turn_and_runs_nothing(client, host):
    refusal = reply("No.", pb.STOP_REASON_REFUSAL)
    refusal.message.content.add(tool_use=pb.ToolUse(id="c", name="add", input_json='{"a":1,"b":1}'))
    await host(Agent("a", ScriptedModel([refusal]), tools=[add]))
    outcome = await client.run("a", "Hello")
    assert outcome.status == "failed" and "refused" in outcome.error
    assert "ToolStarted" not in names(await client.events(outcome.task_id))


@pytest.mark.parametrize(("failures", "status", "retries"), [(2, "done", 2), (12, "done", 12)])
async def test_transient_errors_are_retried(client, host, failures, status, retries):
    tries = itertools.count()

    async def flaky(request):
        if next(tries) < failures:
            raise ModelError("overloaded", "transient")
        return "Up."

    await host(Agent("a", ScriptedModel(flaky)), retry_delay_s=0.0001)
    outcome = await client.run("a", "Hello")
    log = names(await client.events(outcome.task_id))
    assert (outcome.status, log.count("core/retry"), log.count("ModelCalled")) == (status, retries, 1)


async def test_a_model_that_raises_fails_only_the_turn(client, host):
    async def broken(request):
        return str(1 / (len(request.messages) - 1))

    await host(Agent("a", ScriptedModel(broken)))
    task_id = await client.create("a", "Hello")
    assert "ZeroDivisionError" in (await client.wait(task_id)).error
    await client.send(task_id, "Again")
    assert (await client.wait(task_id)).answer == "1.0"


async def test_stopping_a_turn_keeps_its_partial_text(client, host):
    model = Stalling("Once upon")
    await host(Agent("a", model))
    task_id = await client.create("a", "A story")
    await model.entered.wait()
    await client.cancel(task_id, turn_only=True)
    stopped = await until(client, task_id, "core/turn_stopped")
    assert stopped.event.extension_recorded.core.turn_stopped.partial == "Once upon"
    await client.send(task_id, "Shorter")
    assert (await client.wait(task_id)).answer == "Done."
    first, partial, marker, second = spoken(model.calls[-1])
    assert (first, partial, second) == ("A story", "Once upon", "Shorter") and "stopped" in marker


async def test_cancel_interrupts_a_model_call(client, host):
    model = Stalling()
    await host(Agent("a", model))
    task_id = await client.create("a", "A story")
    await model.entered.wait()
    await client.cancel(task_id)
    assert (await client.wait(task_id)).status == "cancelled"
    assert model.interrupted.is_set()


async def test_a_cancel_keeps_the_streamed_text_for_people_and_not_for_the_model(client, host):
    model = Stalling("Once upon")
    await host(Agent("a", model))
    task_id = await client.create("a", "A story")
    await model.entered.wait()
    await client.cancel(task_id)
    assert (await client.wait(task_id)).answer == ""
    notice = (await client.events(task_id))[-2].event.extension_recorded.core.notice
    assert (notice.kind, notice.data_json) == ("cut_short", '{"partial":"Once upon","thinking":""}')
    assert (await client.wait(await client.fork(task_id))).answer == "Done."
    assert spoken(model.calls[-1]) == ["A story"]


async def test_watchers_see_text_before_the_reply_is_complete(client, host):
    model = Stalling("Once upon")
    await host(Agent("a", model))
    task_id = await client.create("a")
    async for update in client.watch(task_id, live_text=True):
        if isinstance(update, pb.LiveText):
            assert update.text == "Once upon"
            await client.cancel(task_id)
        elif update.seq == 1:
            await client.send(task_id, "A story")
    assert (await client.get(task_id)).status == pb.TASK_STATUS_CANCELLED


@pytest.mark.parametrize("pieces", [1, 3, 12])
async def test_a_watcher_that_keeps_up_gets_all_of_the_live_text_ahead_of_the_reply(client, host, pieces):
    words = [f"wörd{number} " for number in range(pieces)]

    class Streaming(Model):
        name = "streaming"

        async def complete(self, request, stream):
            for word in words:
                await asyncio.sleep(0.005)
                stream.write(word)
            return reply("".join(words))

    await host(Agent("a", Streaming()))
    task_id, live, called, replies = await client.create("a"), "", 0, 0
    async for update in client.watch(task_id, live_text=True):
        if isinstance(update, pb.LiveText):
            assert (update.seq, update.offset) == (called, len(live))
            live += update.text
        elif update.event.HasField("model_called"):
            live, called = "", update.seq
        elif update.event.HasField("model_replied"):
            assert live == "".join(words)
            replies += 1
        elif update.seq == 1 or update.event.HasField("waiting"):
            await (client.send(task_id, "A story") if replies < 5 else client.cancel(task_id))
    assert replies == 5
    assert not [each async for each in client.watch(task_id, live_text=True) if isinstance(each, pb.LiveText)]


async def test_equal_requests_have_equal_hashes_and_no_others_do(client, host):
    await host(Agent("a", ScriptedModel([call("add", a=1, b=2), "Three."]), tools=[add]))
    outcomes = await asyncio.gather(*(client.run("a", text) for text in ("x", "x", "y")))
    logs = [await client.events(outcome.task_id) for outcome in outcomes]
    x, again, y = ([h for r in log if (h := r.event.model_called.request_hash)] for log in logs)
    assert x == again and len({*x, *y}) == 4 and len(x[0]) == 32


@pytest.mark.long
async def test_storage_grows_linearly_over_a_thousand_turns(client, host):
    await host(Agent("a", ScriptedModel(lambda request: "r" * 100)))
    task_id = await client.create("a")
    for _ in range(1000):
        await client.send(task_id, "m" * 100)
        await client.wait(task_id)
    sizes = [recorded.ByteSize() for recorded in await client.events(task_id)]
    assert sum(sizes[-400:]) < 1.05 * sum(sizes[200:600])
