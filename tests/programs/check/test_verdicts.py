"""What a check says of each task, compared where possible with what a real deploy then does."""

import json
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from types import SimpleNamespace

import pytest

from noeta_client import v1 as pb
from noeta_client.connection import Target
from noeta_client.contract.limits import MIB
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin
from noeta_server.programs.check.checker import Checker
from noeta_server.programs.check.reader import Reader
from noeta_server.programs.loading import load_programs
from tests.support.agents import Gate, crash, reply
from tests.support.workflows import parked

# The real watchdog needs SIGALRM, which pytest's own timeouts use.
NO_WATCHDOG = SimpleNamespace(guard=lambda subject: nullcontext())


@pytest.fixture
def store_settings(tmp_path):
    (prices := tmp_path / "prices.json").write_text(json.dumps({"scripted": {"input": 1, "output": 2}}))
    return {"prices": prices}


@pytest.fixture
async def check(server, client):
    token = (await client.create_token("ci", "read")).secret

    async def run(*app, queues=()):
        async with AsyncExitStack() as stack:
            reader = Reader(Target(server.address, token))
            stack.push_async_callback(reader.channel.close)
            checker = Checker(reader, await load_programs(app, stack), queues, NO_WATCHDOG)
            found = [each async for each in checker.findings()]
            assert checker.total == len(found)
            return found

    return run


@pytest.fixture
def start(client, host):
    """Run a task of the first agent until it waits, and leave it with no runner."""

    async def run(*app, on=pb.WAIT_ON_EXTERNAL):
        runner = await host(*app)
        task_id = await client.create(app[0].name, "Go")
        await parked(client, task_id, on)
        await crash(runner)
        return task_id

    return run


def charge(cents):
    return cents


def flow(version, *steps, **options):
    async def run(ctx):
        for step in steps:
            await step(ctx)

    return workflow(run, name="flow", version=version, **options)


def pay(cents, **options):
    return lambda ctx: ctx.step("charge", charge, cents, **options)


def go(ctx):
    return ctx.signal("go")


def nap(ctx):
    return ctx.sleep(3600)


def typo(ctx):
    raise NameError("oops")


def new_step(ctx):
    return ctx.step("new", pytest.fail, "a check ran a step")


@pytest.mark.parametrize(
    ("steps", "verdict"),
    [
        ([pay(5), go], "unaffected"),
        ([pay(5), new_step, go], "unaffected"),
        ([pay(6), go], "blocks"),
        ([pay(5), typo, go], "blocks"),
        ([go, pay(6)], "may_block"),
        ([nap, pay(6), go], "blocks"),
        ([nap, pay(5), go], "unaffected"),
    ],
)
async def test_an_edited_workflow(start, check, client, steps, verdict):
    task_id = await start(flow("1", pay(5), go))
    before = await client.events(task_id)
    (found,) = await check(flow("2", *steps))
    assert found.verdict == verdict
    assert await client.events(task_id) == before


async def test_a_conflict_behind_a_new_steps_result_is_only_possible(start, check):
    await start(flow("1", pay(5, step_key="order 7"), go))
    (found,) = await check(flow("2", new_step, pay(6), go))
    assert found.verdict == "may_block"
    assert "the step 'charge'" in found.message


async def test_an_unread_signal_shows_what_lies_after_the_wait(start, check, client, host):
    task_id = await start(flow("1", pay(5), go))
    await client.signal(task_id, "go")
    assert [each.verdict for each in await check(flow("3", pay(5), go, typo))] == ["fails"]
    (found,) = await check(edited := flow("2", go, pay(6)))
    await host(edited)
    blocked = (await client.wait(task_id)).blocked
    assert (found.verdict, found.cause, found.message) == ("blocks", blocked.cause, blocked.message)
    assert [each.verdict for each in await check(edited)] == ["stays_blocked"]
    assert [each.verdict for each in await check(flow("4", pay(5), go))] == ["freed"]
    assert [each.verdict for each in await check(flow("2", pay(5), go))] == ["stays_blocked"]


async def test_a_cancelled_run_would_not_block(start, check, client):
    await client.cancel(await start(flow("1", pay(5), go)))
    assert [each.verdict for each in await check(flow("2", pay(6), go))] == ["unaffected"]


async def test_a_step_that_is_running_is_not_taken_for_lost(client, host, check):
    gate = Gate()

    async def hold():
        gate.entered.set()
        await gate.left.wait()

    await host(running := flow("1", lambda ctx: ctx.step("hold", hold), go))
    await client.create("flow", "Go")
    await gate.entered.wait()
    assert [each.verdict for each in await check(running)] == ["unaffected"]
    gate.left.set()


async def test_what_would_be_paid_for_again(start, check):
    reader = Agent("reader", ScriptedModel([reply("Read.", uncached=1000, output=500)]))

    def read(*pages):
        return lambda ctx: ctx.wave("read", [ctx.task("reader", page) for page in pages])

    await start(flow("1", read("a", "b", "c"), pay(5, read_only=True), go), reader)
    (found,) = await check(flow("2", read("a", "x", "y"), go), reader)
    again = found.again
    assert (found.verdict, again.tasks, again.model_calls, again.tokens) == ("redoes", 2, 2, 3000)
    assert again.usd == pytest.approx(0.004)
    (found,) = await check(flow("2", read("a", "b", "c"), pay(6, read_only=True), go), reader)
    assert (found.verdict, found.again.steps, found.again.tasks) == ("redoes", 1, 0)


async def test_other_agents_and_queues_are_only_counted(start, check):
    await start(flow("1", pay(5), go))
    assert [each.verdict for each in await check(Agent("other", ScriptedModel([])))] == ["other_agent"]
    assert [each.verdict for each in await check(flow("2", pay(6)), queues=["night"])] == ["other_queue"]


async def test_a_pinned_run_never_meets_another_version(start, check):
    await start(flow("1", pay(5), go, on_edit="pin"))
    assert [each.verdict for each in await check(flow("2", pay(6), go))] == ["pinned"]
    assert [each.verdict for each in await check(flow("1", pay(6), go))] == ["blocks"]


async def test_every_task_is_checked_once_whatever_its_size(start, check, client):
    ids = [await start(flow("1", lambda ctx: ctx.step("big", str.zfill, "", MIB // 5), *[pay(5)] * 60, go))]
    ids += [await client.create("flow", "x" * size) for size in (2 * MIB, 2 * MIB, 1, 2 * MIB)]
    found = await check(flow("2", pay(6)))
    assert [each.task.id for each in found] == ids[::-1]
    assert [each.verdict for each in found] == ["unaffected"] * 4 + ["blocks"]


def named(name, **options):
    return tool(lambda: "done", name=name, **options)


def desk(*tools, **options):
    first = reply("", pb.STOP_REASON_TOOL_USE, uncached=70)
    first.message.content.append(call("look"))
    return Agent("desk", ScriptedModel([first, call("refund"), "Done."]), tools=tools, **options)


LOOK, REFUND = named("look", read_only=True), named("refund", approval=True)


class Audit(Plugin):
    name, folds = "audit", ("inbox",)

    def on_pickup(self, view):
        pytest.fail("a check called a hook")


class BrokenAudit(Audit):
    def reduce(self, state, record):
        if record.kind == "answer":
            raise KeyError("oops")


class Discovers(Plugin):
    name = "discovers"

    @asynccontextmanager
    async def connect(self):
        self.tools = [LOOK, REFUND]
        yield


async def test_an_agent_whose_tools_change(start, check):
    await start(desk(LOOK, REFUND), on=pb.WAIT_ON_APPROVAL)
    (found,) = await check(desk(LOOK))
    assert (found.verdict, found.cause) == ("blocks", pb.BLOCK_CAUSE_TOOL_MISSING)
    (found,) = await check(desk(REFUND))
    assert (found.verdict, found.lost_tools) == ("loses_tool", ["look"])
    renamed = named("see", aliases=["look"]), named("repay", approval=True, aliases=["refund"])
    for harmless in (desk(*renamed), desk(plugins=[Discovers()])):
        assert [each.verdict for each in await check(harmless)] == ["unaffected"]


async def test_an_agent_whose_plugins_change(start, check, client):
    task_id = await start(desk(LOOK, REFUND, plugins=[Audit()]), on=pb.WAIT_ON_APPROVAL)
    assert [each.cause for each in await check(desk(LOOK, REFUND))] == [pb.BLOCK_CAUSE_PLUGIN_MISSING]
    broken = desk(LOOK, REFUND, plugins=[BrokenAudit()])
    assert [each.verdict for each in await check(broken)] == ["unaffected"]
    await client.answer(task_id, (await client.pending(task_id))[0].request_id, "allow")
    assert [each.cause for each in await check(broken)] == [pb.BLOCK_CAUSE_PLUGIN_ERROR]


async def test_an_agent_that_reruns_its_steps(start, check):
    await start(desk(LOOK, REFUND, on_edit="rerun"), on=pb.WAIT_ON_APPROVAL)
    (found,) = await check(desk(LOOK, REFUND, on_edit="rerun", prompt="Be brief."))
    assert (found.verdict, found.again.model_calls, found.again.steps) == ("redoes", 2, 1)
    assert found.again.tokens > 70
