"""Sending, getting, listing and cancelling."""

import asyncio

import pytest
from a2a.types import a2a_pb2 as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from noeta_client.content import text_of
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call
from tests.e2e.requests.test_ask import echo
from tests.support.a2a_messages import OVER_BOTH, answer, get, message, rebuilt, send, state, words
from tests.support.agents import Recording, Stalling, spoken, until

pytestmark = OVER_BOTH


@tool(approval=True)
def pay() -> str:
    return "paid"


def listed(peer, **filters):
    return peer.list_tasks(a2a.ListTasksRequest(**filters))


def cancel(peer, task):
    return peer.cancel_task(a2a.CancelTaskRequest(id=task.id))


async def test_a_context_is_one_conversation_and_a_resend_does_nothing(host, connect, client):
    model = Recording(["One.", "Two."])
    await host(Agent("a", model))
    peer = await connect("a", streaming=False)
    first, *others = await asyncio.gather(*(send(peer, "one", id="m:1") for _ in range(3)))
    assert (state(first), answer(first), others) == ("completed", "One.", [first, first])
    second = await send(peer, "two", context=first.context_id)
    assert (answer(second), second.context_id) == ("Two.", first.context_id)
    assert await send(peer, "one", id="m:1", context=first.context_id) == first == await get(peer, first)
    assert [spoken(each.messages) for each in model.requests] == [["one"], ["one", "One.", "two"]]
    for length, texts in ((None, ["one", "One."]), (0, []), (1, ["One."]), (9, ["one", "One."])):
        history = (await get(peer, first, history_length=length)).history
        assert [each.parts[0].text for each in history] == texts

    with pytest.raises(errors.InvalidParamsError, match="other content"):
        await send(peer, "other", id="m:1")
    with pytest.raises(errors.UnsupportedOperationError, match="has ended"):
        await send(peer, "more", to=first)
    [conversation] = await client.tasks()
    await client.cancel(conversation.id)
    await client.wait(conversation.id)
    with pytest.raises(errors.UnsupportedOperationError, match="new context"):
        await send(peer, "three", context=first.context_id)
    assert await send(peer, "one", id="m:1") == first


async def test_parts_reach_the_model_and_bad_ones_start_nothing(host, connect, client):
    model = Recording(['{"total": 7}', '{"id": 9007199254740993}'])
    await host(Agent("a", model))
    peer = await connect("a", streaming=False)
    for error, request in (
        (errors.ContentTypeNotSupportedError, message(a2a.Part(url="https://files.invalid/a.png"))),
        (errors.ContentTypeNotSupportedError, message(a2a.Part(raw=b"x", media_type="audio/wav"))),
        (errors.InvalidParamsError, message(" ")),
        (errors.InvalidParamsError, message(a2a.Part(raw=b"\xff", media_type="text/csv"))),
        (errors.InvalidParamsError, message("hi", id="m" * 257)),
        (errors.InvalidParamsError, message("hi", history_length=-1)),
        (errors.PushNotificationNotSupportedError, message("hi", task_push_notification_config={"url": "u"})),
    ):
        with pytest.raises(error):
            await rebuilt(peer.send_message(request))
    assert await client.tasks() == []

    files = [a2a.Part(raw=b"1", media_type="image/png"), a2a.Part(raw=b"2", media_type="application/pdf")]
    table = a2a.Part(raw="\ufeffé,b".encode(), media_type="text/csv; charset=utf-8")
    request = message("Add", {"n": 7, "list": [0.5, None, True]}, *files, table)
    request.metadata["user"] = request.message.metadata["user"] = "someone else"
    task = await rebuilt(peer.send_message(request))
    text, data, image, pdf, csv = model.requests[0].messages[0].content
    assert (text.text, data.text) == ("Add", '{"list":[0.5,null,true],"n":7}')
    assert (image.image.data, pdf.document.data, csv.text) == (b"1", b"2", "é,b")
    assert "someone else" not in str(await client.events(task.id.partition(":")[0]))
    assert MessageToDict(task.artifacts[0].parts[1].data) == {"total": 7}
    too_large = await send(peer, "Again", context=task.context_id)
    assert [each.text for each in too_large.artifacts[0].parts] == ['{"id": 9007199254740993}']


async def test_a_workflow_takes_data_and_each_message_is_a_run(host, connect, client):
    @workflow
    async def double(ctx, order: dict[str, int]):
        if order["n"] == 1:
            await ctx.continue_as_new({"n": 2})
        return {"n": 2 * order["n"]}

    await host(double)
    for streaming in (False, True):
        peer = await connect("double", streaming=streaming)
        done = await send(peer, {"n": 1}, context="c", id=f"done {streaming}")
        assert MessageToDict(done.artifacts[0].parts[1].data) == {"n": 4}
        assert (await send(peer, {"n": 1}, context="c", id=f"done {streaming}")).id == done.id
        failed = await send(peer, {}, context="c")
        assert (state(failed), failed.status.message.metadata["reason"]) == ("failed", "workflow_error")
        assert "KeyError" in words(await get(peer, failed))
    assert (await listed(peer, context_id="c")).total_size == 4
    with pytest.raises(errors.InvalidParamsError, match="one data part"):
        await send(peer, "Double", {"n": 1})


async def test_a_task_is_found_only_at_the_agent_that_was_addressed(host, connect, client):
    desk = Agent("desk", ScriptedModel([call("hand_off", agent="echo")]), handoffs=[echo])
    await host(desk)
    at_desk, at_echo = await connect("desk"), await connect("echo")
    task = await send(at_desk, "hi")
    assert [each.id for each in (await listed(at_desk)).tasks] == [task.id]
    assert state(await get(at_desk, task)) == "completed"
    native = await client.create("echo")
    await client.send(native, "hi", message_id="m")
    for id in (task.id, f"{native}:m", native, "x:y", "x" * 300 + ":y"):
        for act in (get, cancel, lambda peer, task: send(peer, "yes", to=task)):
            with pytest.raises(errors.TaskNotFoundError):
                await act(at_echo, a2a.Task(id=id))
    assert (await listed(at_echo)).total_size == 0


async def test_cancel_stops_only_its_own_task(host, connect):
    model = Stalling()
    await host(Agent("a", model))
    peer = await connect("a", streaming=False)
    one, two, three = [await send(peer, n, context="c", return_immediately=True) for n in "123"]
    await model.entered.wait()
    assert (state(await get(peer, one)), state(two), two.history[0].parts[0].text) == (
        "working",
        "submitted",
        "2",
    )
    assert state(await cancel(peer, two)) == "canceled"
    stopped = await cancel(peer, one)
    assert (state(stopped), answer(stopped)) == ("canceled", "Once upon")
    three = await send(peer, "3", context="c", id=three.history[0].message_id)
    assert answer(three) == "Done."
    for task in (one, three):
        with pytest.raises(errors.TaskNotCancelableError):
            await cancel(peer, task)


async def test_a_send_returns_from_behind_a_task_that_waits_for_a_person(host, connect):
    await host(Agent("a", ScriptedModel([call("pay"), "Two."]), tools=[pay]))
    peer = await connect("a", streaming=False)
    first, behind = [await send(peer, n, id=n, context="c") for n in "12"]
    assert (state(first), state(behind)) == ("input_required", "submitted")
    assert "waits for a person" in words(behind)
    with pytest.raises(errors.UnsupportedOperationError, match="not waiting"):
        await send(peer, "yes", to=behind)
    assert state(await cancel(peer, first)) == "canceled"
    assert answer(await send(peer, "2", id="2", context="c")) == "Two."


@pytest.mark.parametrize("addressed", ["ship", "boss"])
async def test_a_task_is_still_working_while_it_or_its_child_is_blocked(deploy, connect, client, addressed):
    def version(prompt):
        @workflow
        async def ship(ctx, order: str):
            await ctx.step("upper", lambda text: text.upper(), prompt)
            await ctx.signal("go")

        return Agent("boss", ScriptedModel([call("delegate", agent="ship", task="x")]), subagents=[ship])

    await deploy(version("old"))
    peer = await connect(addressed, streaming=False)
    task = await send(peer, "x", id="m", return_immediately=True)
    await until(client, task.id.partition(":")[0], "Waiting")
    [run] = [each.id for each in await client.tasks(agent="ship")]
    await until(client, run, "Waiting")
    await deploy(version("new"))
    await client.signal(run, "go")
    for held in (await send(peer, "x", id="m"), await get(peer, task)):
        assert (state(held), "blocked" in words(held)) == ("working", True)


async def test_a_spent_budget_holds_a_stream_until_it_is_raised(host, connect, client):
    @tool
    def read() -> str:
        return "words"

    @workflow
    async def study(ctx, topic: str):
        return (await ctx.task("reader", topic, config={"budget": {"tokens": 1}})).answer

    await host(study, Agent("reader", ScriptedModel([call("read"), "All read."]), tools=[read]))
    peer = await connect("study")
    updates = peer.send_message(message("Owls"))
    task = await rebuilt(updates, until=lambda task: task.status.HasField("message"))
    for held in (task, await get(peer, task)):
        assert (state(held), "is spent" in words(held)) == ("working", True)
    [reader] = await client.tasks(agent="reader")
    await client.set_budget(reader.id, tokens=10_000)
    await rebuilt(updates, task)
    assert (state(task), answer(task)) == ("completed", "All read.")


async def test_lists_are_filtered_paged_and_counted(host, connect):
    def script(request):
        text = text_of(request.messages[-1].content)
        return call("pay") if text == "pay" else text.upper()

    await host(Agent("a", ScriptedModel(script), tools=[pay]))
    peer = await connect("a", streaming=False)
    a, b, c, asking = [
        await send(peer, n, context=where) for n, where in zip([*"abc", "pay"], "xyxy", strict=True)
    ]
    first = await listed(peer, page_size=3)
    last = await listed(peer, page_size=3, page_token=first.next_page_token)
    assert [each.id for each in [*first.tasks, *last.tasks]] == [asking.id, c.id, b.id, a.id]
    assert (first.total_size, last.total_size, last.page_size, last.next_page_token) == (4, 4, 3, "")
    assert not any(each.artifacts or each.history for each in first.tasks)
    assert list((await listed(peer, context_id="x", include_artifacts=True, history_length=2)).tasks) == [
        c,
        a,
    ]
    [found] = (await listed(peer, status=a2a.TASK_STATE_INPUT_REQUIRED)).tasks
    assert found.status == asking.status
    assert not (await listed(peer, status=a2a.TASK_STATE_REJECTED)).tasks
    recent = await listed(peer, context_id="x", status_timestamp_after=c.status.timestamp)
    assert [each.id for each in recent.tasks] == [c.id]
    for bad in ({"page_size": 0}, {"page_size": 101}, {"page_token": "x"}, {"history_length": -1}):
        with pytest.raises(errors.InvalidParamsError):
            await listed(peer, **bad)


@pytest.mark.long
async def test_an_order_of_thousands_of_lines_is_data_in_and_out(host, connect):
    @workflow
    async def confirm(ctx, order: dict):
        return order

    await host(confirm)
    lines = [{"sku": f"S{n}", "name": "hex bolt, zinc 🔩", "qty": n, "price": 1.5} for n in range(5000)]
    for streaming in (False, True):
        task = await send(await connect("confirm", streaming=streaming), {"lines": lines})
        assert MessageToDict(task.artifacts[0].parts[-1].data) == {"lines": lines}


@pytest.mark.long
async def test_history_gives_way_so_that_a_large_answer_reaches_a_default_client(host, connect):
    await host(Agent("a", ScriptedModel(["x" * 2_500_000])))
    peer = await connect("a", streaming=False)
    for text, repeated in (("Write", "Write"), ("y" * 2_500_000, "[too large to repeat]")):
        task = await send(peer, text)
        assert answer(task) == "x" * 2_500_000
        assert [each.parts[0].text for each in task.history] == [repeated, "[too large to repeat]"]


@pytest.mark.long
async def test_a_page_of_large_answers_ends_early(host, connect):
    await host(Agent("a", ScriptedModel(["x" * 1_200_000])))
    peer = await connect("a", streaming=False)
    sent = [(await send(peer, "Write", history_length=0)).id for _ in range(3)]
    first = await listed(peer, include_artifacts=True)
    last = await listed(peer, include_artifacts=True, page_token=first.next_page_token)
    assert [[each.id for each in page.tasks] for page in (first, last)] == [sent[:0:-1], sent[:1]]
