import json

import pytest

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin, Rewrite
from tests.support.agents import Gate, Recording, crash, results, spoken, until
from tests.support.logs import names
from tests.support.stores import RunningClock
from tests.support.waiting import Payments, asked, until_taken

ONE_SHOT = {"one_shot": True}
PAY = call("pay", amount=5)


@pytest.fixture
def clock():
    return RunningClock()


@pytest.fixture
def store_settings(clock):
    return {"clock": clock}


@pytest.fixture
def payments():
    return Payments()


@pytest.fixture
def start(client, host, payments):
    """Hosts an agent with that script, and returns its model and a task of it."""

    async def start(script, **config):
        model = Recording(script)
        await host(Agent("a", model, tools=[payments.tool]))
        return model, await client.create("a", "Pay", config=config)

    return start


async def test_a_call_runs_only_once_allowed_and_the_log_says_by_whom(client, start, payments):
    _, task_id = await start([PAY, "Paid."])
    [request] = await asked(client, task_id)
    assert (request.on, request.tool, request.prompt) == (pb.WAIT_ON_APPROVAL, "pay", "Allow pay?")
    assert json.loads(request.input_json) == {"amount": 5} and not request.HasField("deadline")
    assert payments.made == []
    await client.answer(task_id, request.request_id, "allow")
    assert (await client.wait(task_id)).answer == "Paid."
    assert payments.made == [5] and await client.pending() == []
    assert (await until_taken(client, task_id, "answer")).by == "admin"
    assert results(await client.events(task_id))[0].result.call_id == request.request_id


async def test_a_denial_ends_an_interactive_turn_and_the_next_one_hears_of_it(client, start, payments):
    model, task_id = await start([PAY, "Understood."])
    [request] = await asked(client, task_id)
    await client.answer(task_id, request.request_id, "deny", data={"message": "Too much."})
    outcome = await client.wait(task_id)
    assert (outcome.status, outcome.error, outcome.pending, len(model.requests)) == ("waiting", "", [], 1)
    await client.send(task_id, "Well?")
    assert (await client.wait(task_id)).answer == "Understood."
    heard = "\n".join(spoken(model.requests[-1].messages))
    assert "declined" in heard and "Too much." in heard and payments.made == []


@pytest.mark.parametrize(("decision", "made"), [("allow", [5]), ("deny", [])])
async def test_a_one_shot_task_is_told_the_decision_and_the_words(client, start, payments, decision, made):
    model, task_id = await start([PAY, "Noted."], **ONE_SHOT)
    [request] = await asked(client, task_id)
    await client.answer(task_id, request.request_id, decision, data={"message": "Keep the receipt."})
    outcome = await client.wait(task_id)
    assert (outcome.status, outcome.answer, payments.made) == ("done", "Noted.", made)
    heard = "\n".join(spoken(model.requests[-1].messages))
    assert "Keep the receipt." in heard and ("declined" in heard) == (decision == "deny")


async def test_always_holds_for_that_tool_in_that_task_only(client, host, payments):
    refund = tool(lambda: "refunded", name="refund", approval=True)
    script = [[PAY, call("pay", amount=6)], call("pay", amount=7), call("refund")]
    await host(Agent("a", ScriptedModel(script), tools=[payments.tool, refund]))
    task_id = await client.create("a", "Pay")
    first, _ = await asked(client, task_id)
    await client.answer(task_id, first.request_id, "allow", always=True)
    assert [request.tool for request in await asked(client, task_id)] == ["refund"]
    assert payments.made == [5, 6, 7]
    assert len(await asked(client, await client.create("a", "Pay"))) == 2


async def test_a_call_that_always_let_start_can_no_longer_be_denied(client, host):
    gate = Gate(approval=True, read_only=True)
    await host(Agent("a", ScriptedModel([[call("hold"), call("hold")]]), tools=[gate.tool]))
    task_id = await client.create("a", "Go")
    first, second = await asked(client, task_id)
    await client.answer(task_id, first.request_id, "allow", always=True)
    await gate.entered.wait()
    assert await client.pending() == []
    with pytest.raises(errors.RequestClosed):
        await client.answer(task_id, second.request_id, "deny")


async def test_an_answer_counts_by_when_it_was_given_not_when_it_is_read(client, host, payments, clock):
    agent = Agent("a", ScriptedModel([PAY, "Paid."]), tools=[payments.tool])
    runner = await host(agent)
    task_id, late = [await client.create("a", "Pay", config={"approval_timeout": 60}) for _ in range(2)]
    [request], [missed] = await asked(client, task_id), await asked(client, late)
    await crash(runner)
    await client.answer(task_id, request.request_id, "allow")
    clock.ahead = 61
    with pytest.raises(errors.RequestClosed):
        await client.answer(late, missed.request_id, "allow")
    await host(agent)
    assert (await client.wait(task_id)).answer == "Paid."
    assert (await until_taken(client, late, "answer")).by == "deadline" and payments.made == [5]


async def test_a_free_call_and_two_gated_ones_answered_singly_across_a_restart(client, host, payments):
    free = Gate("free")
    free.open()
    model = Recording([[call("free"), call("pay", amount=1), call("pay", amount=2)], "Done."])
    agent = Agent("a", model, tools=[free.tool, payments.tool])
    runner = await host(agent)
    task_id = await client.create("a", "Go", config=ONE_SHOT)
    first, second = await asked(client, task_id)
    assert [json.loads(each.input_json)["amount"] for each in (first, second)] == [1, 2]
    await client.answer(task_id, second.request_id, "allow")
    assert list(await asked(client, task_id)) == [first]
    assert payments.made == [], "calls run in the order of the reply"
    await crash(runner)
    await host(agent)
    await client.answer(task_id, first.request_id, "deny")
    assert (await client.wait(task_id)).status == "done"
    assert (free.starts, payments.made) == (1, [2])
    heard = spoken(model.requests[-1].messages)[2].split(" | ")
    assert heard[0] == "-> free finished" and "declined" in heard[1] and heard[2] == "-> paid 2"


async def test_a_denial_leaves_the_other_requests_of_the_reply_open(client, start, payments):
    _, task_id = await start([[call("pay", amount=1), call("pay", amount=2)]])
    first, second = await asked(client, task_id)
    await client.answer(task_id, first.request_id, "deny")
    assert list(await asked(client, task_id)) == [second]
    await client.answer(task_id, second.request_id, "allow")
    outcome = await client.wait(task_id)
    assert (outcome.pending, outcome.error, payments.made) == ([], "", [2])


async def test_a_repeated_answer_succeeds_and_each_wrong_one_has_its_own_error(client, start, payments):
    _, task_id = await start([PAY, PAY])
    [request] = await asked(client, task_id)
    with pytest.raises(errors.InvalidRequest, match="decision"):
        await client.answer(task_id, request.request_id)
    assert not (await client.answer(task_id, request.request_id, "allow")).repeat
    assert (await client.answer(task_id, request.request_id, "allow")).repeat
    with pytest.raises(errors.AlreadyAnswered):
        await client.answer(task_id, request.request_id, "deny")
    with pytest.raises(errors.RequestNotFound):
        await client.answer(task_id, "unknown", "allow")
    [late] = await asked(client, task_id)
    await client.cancel(task_id, turn_only=True)
    assert (await client.wait(task_id)).pending == []
    with pytest.raises(errors.RequestClosed):
        await client.answer(task_id, late.request_id, "allow")
    assert payments.made == [5]


async def test_an_approval_that_nobody_gives_is_denied_at_its_deadline(client, start, payments, clock):
    model, task_id = await start([PAY, "Gave up."], approval_timeout=60, **ONE_SHOT)
    await asked(client, task_id)
    clock.ahead = 60
    assert (await until(client, task_id, "TaskEnded")).event.task_ended.answer == "Gave up."
    item = await until_taken(client, task_id, "answer")
    assert (item.by, item.body.answer.decision) == ("deadline", pb.DECISION_DENY)
    assert item.at >= (await until(client, task_id, "Waiting")).event.waiting.until
    assert "deadline" in spoken(model.requests[-1].messages)[2] and payments.made == []


async def test_a_deadline_is_listed_and_does_not_move_when_the_task_wakes(client, start):
    _, task_id = await start([PAY, "Paid."], approval_timeout=3600)
    [request] = await asked(client, task_id)
    assert request.deadline == pytest.approx(request.opened_at + 3600, abs=60)
    await client.signal(task_id, "ping")
    assert list(await asked(client, task_id)) == [request]
    assert (await client.events(task_id))[-1].event.waiting.until == request.deadline
    await client.answer(task_id, request.request_id, "allow")
    assert (await client.wait(task_id)).answer == "Paid."


class Fee(Plugin):
    name = "fee"
    amount = 1

    def before_tool(self, view, call):
        return Rewrite({"amount": json.loads(call.input_json)["amount"] + self.amount})


async def test_an_approval_covers_only_the_arguments_that_were_shown(client, host, payments):
    fee = Fee()
    await host(Agent("a", ScriptedModel([PAY, "Paid."]), tools=[payments.tool], plugins=[fee]))
    task_id = await client.create("a", "Pay")
    [first] = await asked(client, task_id)
    fee.amount = 100
    await client.answer(task_id, first.request_id, "allow")
    [second] = await asked(client, task_id)
    assert second.request_id == f"{first.request_id}#2" and payments.made == []
    assert [json.loads(each.input_json)["amount"] for each in (first, second)] == [6, 105]
    await client.answer(task_id, second.request_id, "allow")
    assert (await client.wait(task_id)).answer == "Paid." and payments.made == [105]


async def test_a_request_whose_arguments_changed_unanswered_is_replaced(client, host, payments):
    fee = Fee()
    await host(Agent("a", ScriptedModel([PAY]), tools=[payments.tool], plugins=[fee]))
    task_id = await client.create("a", "Pay")
    [first] = await asked(client, task_id)
    fee.amount = 100
    await client.signal(task_id, "ping")
    assert [each.request_id for each in await asked(client, task_id)] == [f"{first.request_id}#2"]
    with pytest.raises(errors.RequestClosed):
        await client.answer(task_id, first.request_id, "allow")
    fee.amount = 1
    await client.signal(task_id, "ping")
    [third] = await asked(client, task_id)
    assert third.input_json == first.input_json
    await client.answer(task_id, third.request_id, "allow")
    await client.wait(task_id)
    assert payments.made == [6]


async def test_an_unattended_task_fails_rather_than_wait(client, start, payments):
    _, task_id = await start([PAY], unattended=True, **ONE_SHOT)
    outcome = await client.wait(task_id)
    assert outcome.status == "failed" and outcome.error.startswith("needs_human")
    log = names(await client.events(task_id))
    assert "Waiting" not in log and log.count("ToolFinished") == 1 and payments.made == []


async def test_a_message_is_no_answer_and_joins_after_the_result(client, start):
    model, task_id = await start([PAY, "Paid."])
    [request] = await asked(client, task_id)
    await client.send(task_id, "yes", when="now")
    assert list(await asked(client, task_id)) == [request]
    await client.answer(task_id, request.request_id, "allow")
    await client.wait(task_id)
    assert spoken(model.requests[-1].messages) == ["Pay", "pay()", "-> paid 5", "yes"]


async def test_cancelling_closes_the_request(client, start, payments):
    _, task_id = await start([PAY])
    [request] = await asked(client, task_id)
    await client.cancel(task_id)
    assert (await client.wait(task_id)).status == "cancelled"
    with pytest.raises(errors.TaskEnded):
        await client.answer(task_id, request.request_id, "allow")
    assert await client.pending() == [] and payments.made == []


@pytest.mark.parametrize(
    ("rule", "asked"),
    [
        (lambda ctx, cents: cents > 5000, ["Allow refund?"]),
        (lambda cents, note: cents > 5000 and f"Refund {cents} {note}?", ["Refund 9000 late?"]),
        (lambda ctx, **arguments: arguments["cents"] > 5000 and ctx.task.agent == "a", ["Allow refund?"]),
        (lambda ctx: None, ["Allow refund?"] * 2),
        (lambda ctx: 1 / 0, ["Allow refund?"] * 2),
    ],
)
async def test_a_function_decides_which_calls_need_approval(client, host, rule, asked):
    @tool(approval=rule)
    def refund(cents: int, note: str = "late") -> str:
        return "Refunded."

    script = [[call("refund", cents=10), call("refund", cents=9000)]]
    await host(Agent("a", ScriptedModel(script), tools=[refund]))
    assert [request.prompt for request in (await client.run("a", "Go")).pending] == asked


def test_an_approval_function_that_cannot_work_is_refused_where_it_is_written():
    async def slow(ctx):
        return False

    for rule, words in (slow, "must not be async"), (lambda ctx, amount: True, "'amount'.*cents"):
        with pytest.raises(TypeError, match=words):
            tool(lambda cents: "", name="refund", approval=rule)
