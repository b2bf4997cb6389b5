"""One cap for a whole tree: waiting at it, raising it, prices, and totals."""

import sqlite3
from contextlib import closing

import pytest

from noeta_client import v1 as pb
from noeta_client.errors import InvalidRequest
from noeta_server import Agent, ToolContext, WorkflowContext, tool, workflow
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.waiting import for_budget
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.startup import StartupError
from noeta_server.store import open_store
from tests.support.agents import Recording, reply, results
from tests.support.stores import CALLED, ME, User, Worker, child, replied
from tests.support.waiting import delegate, waits

# A call costs 100 tokens, and at these prices $1.
USAGE = {"uncached": 40, "cache_read": 20, "cache_write": 10, "output": 30, "reasoning": 5}
RATES = '{"input": 5000, "output": 20000, "cache_read": 2500, "Cache_Write": 15000}'
PRICES = f'\ufeff\r\n{{\r\n\r\n "Scripted": {RATES}\r\n}}\r\n'


@pytest.fixture
def store_settings(tmp_path):
    (tmp_path / "prices.json").write_bytes(PRICES.encode())
    return {"prices": tmp_path / "prices.json"}


@tool
async def look() -> str:
    return "seen"


def paid(*calls):
    response = reply("Done.", pb.STOP_REASON_TOOL_USE if calls else pb.STOP_REASON_END_TURN, **USAGE)
    response.message.content.extend(calls)
    return response


def looker(looks, name="scripted", **options):
    model = Recording([*[paid(call("look"))] * looks, paid()], name=name)
    return Agent("looker", model=model, tools=[look], **options)


@pytest.mark.parametrize(
    ("unit", "one_call", "words"), [("tokens", 100, "200 of 200 tokens"), ("usd", 1, "$2.00 of $2.00")]
)
async def test_a_task_waits_at_its_cap_and_goes_on_when_it_is_raised(client, host, unit, one_call, words):
    await host(agent := looker(3))
    outcome = await client.run("looker", "Go", config={"budget": {unit: 2 * one_call}})
    task = outcome.task_id
    assert outcome.status == "waiting" and words in outcome.over_budget
    assert [update async for update in client.follow(task)][-1] == outcome
    assert waits(await client.events(task)) == ["external"] and not (await client.get(task)).runner_id

    await client.set_budget(task, **{unit: 3 * one_call})
    assert (await client.wait(task)).over_budget and len(agent.model.requests) == 3
    await client.set_budget(task, **{unit: 9 * one_call})
    outcome = await client.wait(task)
    assert (outcome.status, outcome.over_budget, len(agent.model.requests)) == ("done", "", 4)
    used = await client.usage(task)
    assert (used.tokens, used.usd, used.budget) == (400, 4, pb.Budget(**{unit: 9 * one_call}))


async def test_one_budget_stops_a_tree_in_which_every_agent_spawns_five_more(client, host):
    @tool
    async def multiply(ctx: ToolContext):
        return ctx.wait_for(*[await ctx.spawn("hydra", "Grow") for _ in range(5)])

    hydra = Agent("hydra", model=Recording([paid(call("multiply")), paid()]), tools=[multiply])
    for _ in range(2):
        await host(hydra, concurrency=2)
    root = await client.create("hydra", "Grow", config={"one_shot": True, "budget": {"tokens": 300}})
    for cap in (300, 1000):
        await client.set_budget(root, tokens=cap)
        while any(task.status != pb.TASK_STATUS_WAITING for task in await client.tasks(root_id=root)):
            for task in await client.tasks(root_id=root):
                assert root in (await client.wait(task.id)).over_budget
        used = await client.usage(root)
        assert cap <= used.tokens < cap + 4 * 100
        assert used.tokens == 100 * len(hydra.model.requests)
    assert not problems([each async for each in client.verify()])
    await client.cancel(root)
    for task in await client.tasks(root_id=root):
        await anext(each async for each in client.watch(task.id) if each.event.HasField("task_ended"))
        assert (await client.get(task.id)).status == pb.TASK_STATUS_CANCELLED


async def test_a_childs_own_budget_is_reported_to_its_parent_and_usage_is_by_model(client, host):
    @tool
    async def ask(ctx: ToolContext):
        return ctx.wait_for(await ctx.spawn("looker", "Go", config={"budget": {"tokens": 100}}))

    await host(Agent("boss", model=ScriptedModel([paid(call("ask")), paid()]), tools=[ask]), looker(2, "odd"))
    outcome = await client.run("boss", "Go")
    (below,) = await client.tasks(parent_id=outcome.task_id)
    assert below.id in outcome.over_budget
    with pytest.raises(InvalidRequest, match="no budget of its own"):
        await client.set_budget(outcome.task_id, tokens=1000)
    await client.set_budget(below.id, tokens=1000)
    assert (await client.wait(outcome.task_id)).status == "done"
    used = await client.usage(outcome.task_id)
    rows = [(each.model, each.tokens, each.HasField("usd")) for each in used.models]
    assert rows == [("odd", 300, False), ("scripted", 200, True)] and not used.HasField("usd")
    assert (await client.usage(below.id)).tokens == 300


@pytest.mark.parametrize("hook", ["before_model", "before_tool", "on_answer"])
async def test_a_side_call_waits_for_the_budget_without_failing_the_turn(client, host, hook):
    async def ponder(self, view, *_):
        await view.complete(ModelRequest(messages=[], task_id=view.task_id, purpose="summary"))

    model = Recording(lambda r: paid(call("look")) if r.purpose == "turn" and not r.replies else paid())
    plugin = type("Ponder", (Plugin,), {"name": "ponder", hook: ponder})()
    await host(Agent("looker", model=model, tools=[look], plugins=[plugin]))
    outcome = await client.run("looker", "Go", config={"budget": {"tokens": 100}})
    cap = 100
    while outcome.over_budget and cap < 1000:
        assert (await client.usage(outcome.task_id)).tokens == cap == 100 * len(model.requests)
        cap += 200
        await client.set_budget(outcome.task_id, tokens=cap)
        outcome = await client.wait(outcome.task_id)
    assert (outcome.status, outcome.answer) == ("done", "Done.") and cap > 100
    assert not any(each.result.is_error for each in results(await client.events(outcome.task_id)))
    assert "summary" in [request.purpose for request in model.requests]


async def test_a_summary_is_not_asked_for_while_the_budget_is_spent(client, host):
    def script(request):
        done = request.purpose == "summary" or request.replies == 4
        response = paid() if done else paid(pb.Block(text="x" * 4000), call("look"))
        response.usage.uncached = 1100 * (request.replies + 1)
        return response

    model = Recording(script, context_window=4000)
    await host(Agent("looker", model=model, tools=[look]))
    outcome = await client.run("looker", "Go", config={"budget": {"tokens": 1}})
    task = outcome.task_id
    while outcome.over_budget and not any(each.purpose == "summary" for each in model.requests):
        calls = len(model.requests)
        await client.set_budget(task, tokens=(await client.usage(task)).tokens + 1)
        outcome = await client.wait(task)
        assert len(model.requests) == calls + 1
    assert outcome.over_budget and model.requests[-1].purpose == "summary"
    await client.set_budget(task, tokens=10**6)
    assert (await client.wait(task)).answer == "Done."


async def test_a_workflows_budget_covers_its_waves(client, host):
    @workflow
    async def survey(ctx: WorkflowContext, text: str) -> str:
        await ctx.wave("all", [ctx.task("looker", letter) for letter in text], concurrency=1)
        return "surveyed"

    await host(survey, looker(0))
    outcome = await client.run("survey", "abcd", config={"budget": {"tokens": 200}})
    assert "200 of 200 tokens" in outcome.over_budget
    await client.set_budget(outcome.task_id, tokens=400)
    assert (await client.wait(outcome.task_id)).answer == "surveyed"


async def test_a_money_cap_on_a_model_with_no_price_is_refused(client, host):
    unpriced = looker(0, "odd")
    await host(
        Agent("boss", model=ScriptedModel([delegate("looker"), "Done."]), subagents=[unpriced]), unpriced
    )
    with pytest.raises(InvalidRequest, match="no price for the model 'odd'"):
        await client.create("looker", "Go", config={"budget": {"usd": 5}})
    outcome = await client.run("boss", "Go", config={"budget": {"usd": 5}})
    (below,) = await client.tasks(parent_id=outcome.task_id)
    assert below.error.startswith("no_price:") and not unpriced.model.requests


@pytest.mark.parametrize(
    "budget", [{}, {"tokens": 0}, {"tokens": -1}, {"usd": 0}, {"usd": "5"}, {"dollars": 5}, 5]
)
async def test_a_budget_that_caps_nothing_is_refused(client, host, budget):
    await host(looker(0))
    with pytest.raises(InvalidRequest, match="budget"):
        await client.create("looker", "Go", config={"budget": budget})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"m": {"input": 1}}', "'m'.*output"),
        ('{"m": {"input": -1, "output": 1}}', "'m'.*input"),
        ('{"m": {"input": 1, "output": 1, "cached": 1}}', "cached"),
        ('{"m": {}, "M": {}}', "twice"),
        ("m = 3", "line 1"),
        ("", "is empty.*PROVIDER:ID"),
        ("\ufeff \r\n", "is empty.*PROVIDER:ID"),
    ],
)
async def test_a_mistake_in_the_prices_stops_the_store_and_is_named(home, tmp_path, text, cause):
    (path := tmp_path / "prices.json").write_text(text)
    with pytest.raises(StartupError, match=cause):
        async with serve_store(StoreSettings(home=home, listen="127.0.0.1:0", prices=path)):
            pass


async def test_a_raise_between_the_refusal_and_the_wait_is_not_lost_and_other_waits_are_no_outcome(tmp_path):
    async with open_store(f"sqlite:///{tmp_path}/noeta.db") as store:
        user, worker = User(store), await Worker(store).start()
        root = await user.create(config={"budget": {"tokens": 10}})
        for_signal = pb.Event(waiting={"on": pb.WAIT_ON_EXTERNAL, "ids": ["budget"]})
        await (await worker.one()).append(for_signal, children=[child("below")])
        assert await user.outcome(root) is None
        below = await worker.one()
        refused = await below.append(CALLED, results=[replied(output=10)])
        assert refused.withheld == pb.WITHHELD_BUDGET
        request = pb.SetBudgetRequest(task_id=root, budget={"tokens": 20}, dedupe_key="once")
        assert [(await store.set_budget(ME, request)).accepted.repeat for _ in range(2)] == [False, True]
        assert (await below.append(for_budget(refused.detail))).withheld == pb.WITHHELD_BUDGET_RAISED
        assert not (await below.append(CALLED)).withheld


def problems(progress):
    return [problem for each in progress for problem in each.problems]


APP = """
from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call

def paid(block):
    return pb.ModelResponse(message={"content": [block]}, usage={"output": 50})

leaf = Agent("leaf", model=ScriptedModel([paid(pb.Block(text="Leaf."))]))
script = [paid(call("delegate", agent="leaf", task="Go")), paid(pb.Block(text="Done."))]
boss = Agent("boss", model=ScriptedModel(script), subagents=[leaf])
"""


@pytest.mark.long
def test_spending_and_a_raise_outlast_kills_and_the_loss_of_every_row(cluster):
    (cluster.workspace / "app.py").write_text(APP)
    (cluster.workspace / "prices.json").write_bytes(PRICES.encode())
    store, runner = cluster.store("--prices", "prices.json"), cluster.runner("app.py")
    client = cluster.client()
    task = client.run("boss", "Go", config={"budget": {"usd": 1}}).task_id
    runner.kill()
    assert cluster.run("budget", task, "--usd", 2).stdout == f"set the budget of {task} to $2.00\n"
    store.kill()
    with closing(sqlite3.connect(cluster.home / "noeta.db")) as db, db:
        db.execute("DELETE FROM tasks")
    cluster.env["NOETA_PRICES"] = "prices.json"
    cluster.store("--lease", "1")
    assert [each.rule for each in problems(client.verify(repair=True))] == ["row_missing"] * 2
    cluster.runner("app.py")
    assert "$2.00 of $2.00" in client.wait(task).over_budget
    assert not problems(client.verify())
    client.set_budget(task, usd=3)
    assert client.wait(task).answer == "Done."
    assert cluster.run("usage", task).stdout.splitlines() == [
        f"{name}\t0\t0\t0\t150\t150\t$3.00" for name in ("scripted", "total")
    ]
