"""The workflows in the stored data. Their calls must not change, and they use only documented names.

A run's input is its key in cases.py, and the names of its effects begin with that key.
"""

import math
from dataclasses import dataclass
from datetime import date

from noeta_server import StepFailed, workflow
from tests.releases.upgrade import world

HOUR = 3600
CENTURY = 100 * 365 * 24 * HOUR


@dataclass
class Order:
    key: str
    price: float
    count: int = 1


def act(key, what):
    world.start(f"{key}: {what}")
    return what


async def ship(key, what, value=None, *, express=False):
    world.start(f"{key}: {what}")
    return what


def place(order):
    world.start(f"{order.key}: place")
    return {"total": order.price * order.count}


def take_ticket(key):
    number = world.count(f"{key}: ticket") + 1
    world.start(f"{key}: ticket {number}")
    return number


def decline(key):
    world.start(f"{key}: decline")
    raise ValueError("card declined")


async def between_steps(ctx, key, wait):
    """Await `wait()` after one step and before another, and return its result."""
    await ctx.step("before", act, key, "before")
    result = await wait()
    await ctx.step("after", act, key, "after")
    return result


def describe(results):
    return ", ".join(f"{each.status} {each.attempts} {each.answer}".strip() for each in results)


@workflow
async def plain(ctx, key):
    return await ctx.step("only", act, key, "only")


@workflow
async def sleeps(ctx, key):
    await between_steps(ctx, key, lambda: ctx.sleep(HOUR))
    return "woke"


@workflow
async def sleeps_long(ctx, key):
    await between_steps(ctx, key, lambda: ctx.sleep(CENTURY))
    return "woke"


@workflow
async def listens(ctx, key):
    return await between_steps(ctx, key, lambda: ctx.signal("go"))


@workflow
async def listens_long(ctx, key):
    return await between_steps(ctx, key, lambda: ctx.signal("go", timeout=CENTURY))


@workflow
async def listens_briefly(ctx, key):
    try:
        return await between_steps(ctx, key, lambda: ctx.signal("go", timeout=HOUR))
    except TimeoutError:
        return "timed out"


@workflow
async def queues_signals(ctx, key):
    first = await ctx.signal("item")
    await ctx.signal("go")
    return [first, await ctx.signal("item"), await ctx.signal("item"), await ctx.signal("message")]


@workflow
async def asks(ctx, key):
    approval = await between_steps(ctx, key, lambda: ctx.approval("Go on?", {"b": 1, "a": 2.0}))
    return f"{bool(approval)} {approval.message}".strip()


@workflow
async def asks_briefly(ctx, key):
    approval = await between_steps(ctx, key, lambda: ctx.approval("Go on?", timeout=HOUR))
    return f"{bool(approval)} {approval.by}"


def wave_of(name, agents, **options):
    async def run(ctx, key):
        tasks = [ctx.task(agent, f"{key}/{number}") for number, agent in enumerate(agents)]
        return describe(await between_steps(ctx, key, lambda: ctx.wave("all", tasks, **options)))

    return workflow(name=name)(run)


@workflow
async def awaits(ctx, key):
    task = ctx.task("payer", f"{key}/child", config={"max_turns": 9})
    return (await between_steps(ctx, key, lambda: task)).answer


@workflow
async def passes_a_failure(ctx, key):
    result = await ctx.task("failer", f"{key}/child")
    await between_steps(ctx, key, lambda: ctx.signal("go"))
    return f"{result.status} {'no credit' in result.error}"


@workflow
async def nests(ctx, key):
    return (await between_steps(ctx, key, lambda: ctx.task(awaits, f"{key}/inner"))).answer


@workflow
async def passes_arguments(ctx, key):
    results = [
        await ctx.step("positional", ship, key, "positional", 1),
        await ctx.step("keyword", ship, what="keyword", key=key, express=True),
        await ctx.step("defaulted", ship, key, "defaulted"),
        await ctx.step("spelled_out", ship, key, "spelled_out", None, express=False),
        await ctx.step("dataclass", ship, key, "dataclass", Order(key, 2.0)),
        await ctx.step("nan", ship, key, "nan", [math.nan, None, {"most": math.inf}]),
        await ctx.step("mixed", ship, key, "mixed", {"z": {2, 1}, "é": (b"\0", date(2020, 1, 2), 2**62)}),
        await ctx.step("timeout", ship, key, "timeout", timeout=60),
        await ctx.step("retry_safe", ship, key, "retry_safe", retry_safe=True),
        await ctx.step("lambda", lambda: act(key, "lambda")),
    ]
    await between_steps(ctx, key, lambda: ctx.signal("go"))
    return " ".join(results)


@workflow
async def repeats_a_step(ctx, key):
    tickets = [await ctx.step("ticket", take_ticket, key) for _ in range(2)]
    await ctx.signal("go")
    return [*tickets, await ctx.step("ticket", take_ticket, key)]


@workflow
async def catches(ctx, key):
    try:
        return await ctx.step("decline", decline, key)
    except StepFailed as error:
        await between_steps(ctx, key, lambda: ctx.signal("go"))
        return f"unknown: {error.unknown}, declined: {'card declined' in str(error)}"


def hanging(name, retry_safe):
    async def run(ctx, key):
        async def hang(label):
            world.start(f"{label}: hang", ctx.idempotency_key if retry_safe else None)
            await world.hang_while_freezing()
            return "ran again"

        try:
            return await between_steps(ctx, key, lambda: ctx.step("hang", hang, key, retry_safe=retry_safe))
        except StepFailed as error:
            return f"unknown: {error.unknown}"

    return workflow(name=name)(run)


@workflow
async def takes_an_order(ctx, order: Order):
    placed = await ctx.step("place", place, order)
    await ctx.signal("go")
    return [placed["total"], order.count]


@workflow
async def draws(ctx, key):
    drawn = [await ctx.now(), await ctx.random(), await ctx.random()]
    kept = await ctx.step("keep", lambda: drawn)
    await ctx.signal("go")
    return f"same: {kept == drawn}, later: {await ctx.now() > drawn[0]}"


@workflow
async def gets_forked(ctx, key):
    before = await ctx.step("before", act, key, "before")
    # The signal holds the key, which differs between a run and its fork.
    own_key = await ctx.signal("go")
    return f"{before} {await ctx.step('after', act, own_key, 'after')}"


@workflow(name="edited", version="1")
async def first_draft(ctx, key):
    await ctx.step("first", act, key, "first")
    await ctx.step("changed", act, key, "old")
    await ctx.step("kept", act, key, "kept")
    await ctx.step("moved", act, key, "moved")
    await ctx.step("removed", act, key, "removed")
    await ctx.wave("all", [ctx.task("worker", f"{key}/kept"), ctx.task("payer", f"{key}/dropped")])


@workflow(version="2")
async def edited(ctx, key):
    results = [
        await ctx.step("first", act, key, "first"),
        await ctx.step("changed", act, key, "new"),
        await ctx.step("kept", act, key, "kept"),
        describe(await ctx.wave("all", [ctx.task("worker", f"{key}/kept")])),
    ]
    await ctx.signal("go")
    # This step's only result is in the part of the log that the edit voided.
    results.append(await ctx.step("moved", act, key, "moved"))
    results.append(await ctx.step("after", act, key, "after"))
    return " ".join(results)


WORKFLOWS = [
    *(plain, sleeps, sleeps_long, listens, listens_long, listens_briefly, queues_signals, asks, asks_briefly),
    *(awaits, passes_a_failure, nests, passes_arguments, repeats_a_step, catches),
    *(takes_an_order, draws, gets_forked, edited),
    wave_of("wave", ["worker", "payer", "payer"]),
    wave_of("narrow_wave", ["worker", "payer", "worker"], concurrency=1),
    wave_of("retrying_wave", ["flaky", "worker"], retries=1),
    wave_of("quorum_wave", ["worker", "payer", "listens"], quorum=2),
    wave_of("late_wave", ["worker", "listens"], deadline=HOUR, on_failure="collect"),
    hanging("hangs", retry_safe=False),
    hanging("hangs_safely", retry_safe=True),
]
