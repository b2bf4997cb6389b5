"""A replay never repeats an effect: it reuses it, or the run is blocked until a person chooses."""

import asyncio
import itertools
from functools import partial

import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call
from tests.support.workflows import parked, records


class Shop:
    def __init__(self):
        self.charges = []

    def charge(self, cents, currency="usd"):
        self.charges.append(cents)
        return f"charged {cents}"

    def other(self):
        self.charges.append("other")


@pytest.fixture
def edit(client, deploy):
    """Run `before` up to a wait, deploy `after` in its place, and let the run go on."""

    async def run(before, after, *agents):
        def flow_of(body, version):
            async def flow(ctx):
                result = await body(ctx)
                await ctx.signal("go")
                return result

            return workflow(flow, version=version)

        await deploy(flow_of(before, "1"), *agents)
        task_id = await client.create("flow", "Go")
        await parked(client, task_id)
        await deploy(flow_of(after, "2"), *agents)
        await client.signal(task_id, "go")
        return await client.wait(task_id)

    return run


@pytest.mark.parametrize(
    "same",
    [
        lambda ctx, shop: ctx.step("charge", shop.charge, cents=5),
        lambda ctx, shop: ctx.step("charge", shop.charge, 5, "usd"),
        lambda ctx, shop: ctx.step("charge", partial(shop.charge, currency="usd"), 5),
        lambda ctx, shop: ctx.step("charge", shop.charge, 5, retry_safe=True, timeout=9),
        lambda ctx, shop: ctx.step("charge", shop.charge, 5, step_key="order 7"),
    ],
)
async def test_another_spelling_of_the_same_call_gets_its_result(edit, same):
    shop = Shop()
    outcome = await edit(lambda ctx: ctx.step("charge", shop.charge, 5), lambda ctx: same(ctx, shop))
    assert (outcome.answer, shop.charges) == ("charged 5", [5])


async def test_steps_may_be_asked_for_in_another_order_and_among_new_ones(edit):
    shop = Shop()

    async def before(ctx):
        return [await ctx.step("charge", shop.charge, cents) for cents in (1, 2, 2)]

    async def after(ctx):
        await ctx.step("other", shop.other)
        return [await ctx.step("charge", shop.charge, cents) for cents in (2, 1, 2, 2)]

    assert (await edit(before, after)).answer == '["charged 2","charged 1","charged 2","charged 2"]'
    assert shop.charges == [1, 2, 2, "other", 2]


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        (
            lambda ctx, shop: ctx.step("charge", shop.charge, 6),
            "step 'charge' now has another value for `cents`",
        ),
        (lambda ctx, shop: ctx.step("charge", shop.charge, 5, "eur", retry_safe=True), "for `currency`"),
        (lambda ctx, shop: ctx.step("charge", shop.charge, 6, read_only=True), "for `cents`"),
        (lambda ctx, shop: ctx.step("bill", shop.charge, 5), "step 'bill' was recorded as 'charge'"),
        (
            lambda ctx, shop: asyncio.gather(
                ctx.step("other", shop.other), ctx.step("charge", shop.charge, 6)
            ),
            "step 'charge'",
        ),
    ],
)
async def test_a_changed_step_blocks_the_run_before_anything_starts(edit, changed, words):
    shop = Shop()
    outcome = await edit(lambda ctx: ctx.step("charge", shop.charge, 5), lambda ctx: changed(ctx, shop))
    assert (outcome.status, outcome.blocked.cause) == ("waiting", pb.BLOCK_CAUSE_REPLAY_CONFLICT)
    assert words in outcome.blocked.message and shop.charges == [5]


@pytest.mark.parametrize(("choice", "charges"), [("reuse", [0]), ("rerun", [0, 2])])
async def test_a_person_chooses_and_the_log_says_who(client, edit, choice, charges):
    shop, unstable = Shop(), itertools.count()

    def body(ctx):
        return ctx.step("charge", shop.charge, next(unstable))

    task_id = (await edit(body, body)).task_id
    await client.resume(task_id, **{choice: True})
    assert ((await client.wait(task_id)).answer, shop.charges) == (f"charged {charges[-1]}", charges)
    items = [item for each in await client.events(task_id) for item in each.event.input_taken.items]
    assert [item.by for item in items if item.body.HasField("resume")] == ["admin"]


@pytest.mark.parametrize(("choice", "status"), [("reuse", "done"), ("rerun", "waiting")])
async def test_a_reuse_holds_on_later_replays_and_a_rerun_is_for_one_start(client, deploy, choice, status):
    shop, unstable = Shop(), itertools.count()

    @workflow
    async def flow(ctx):
        await ctx.step("charge", shop.charge, next(unstable))
        await ctx.signal("one")
        await ctx.signal("two")

    await deploy(flow)
    task_id = await client.create("flow", "Go")
    await parked(client, task_id)
    await deploy(flow)
    await client.signal(task_id, "one")
    blocked = await client.wait(task_id)
    await client.resume(task_id, **{choice: True})
    await parked(client, task_id, after=blocked.last_seq)
    charged = list(shop.charges)
    await deploy(flow)
    await client.signal(task_id, "two")
    assert ((await client.wait(task_id)).status, shop.charges) == (status, charged)


async def test_a_step_key_alone_decides(edit):
    shop = Shop()

    async def after(ctx):
        await ctx.step("charge", shop.charge, 7, step_key="order 8")
        return await ctx.step("bill", shop.charge, 6, step_key="order 7")

    outcome = await edit(lambda ctx: ctx.step("charge", shop.charge, 5, step_key="order 7"), after)
    assert (outcome.answer, shop.charges) == ("charged 5", [5, 7])


async def test_a_changed_read_only_step_runs_again(client, edit):
    outcome = await edit(*(lambda ctx, n=n: ctx.step("look", str, n, read_only=True) for n in (1, 2)))
    assert (
        outcome.answer == "2"
        and len(records(await client.events(outcome.task_id), "stream_invalidated")) == 1
    )


@pytest.mark.parametrize(
    ("read_only", "choice", "calls"), [(True, None, 2), (False, "reuse", 1), (False, "rerun", 2)]
)
async def test_a_task_with_other_input_runs_again_only_if_it_changed_nothing(
    client, edit, read_only, choice, calls
):
    made = []
    act = tool(lambda: made.append(1), name="act", read_only=read_only)
    payer = Agent("payer", ScriptedModel([call("act"), "Paid."]), tools=[act])

    async def body(ctx, text):
        return (await ctx.task(payer, text)).answer

    outcome = await edit(partial(body, text="Pay 5"), partial(body, text="Pay 6"), payer)
    if choice:
        assert "started the tool 'act'" in outcome.blocked.message and made == [1]
        await client.resume(outcome.task_id, **{choice: True})
    assert ((await client.wait(outcome.task_id)).answer, len(made)) == ("Paid.", calls)


async def test_a_typo_blocks_the_run_without_its_clean_up_and_mended_code_finishes_it(client, deploy):
    shop = Shop()

    def flow_of(version):
        async def flow(ctx):
            try:
                await ctx.step("charge", shop.charge, 5)
                if version == "typo":
                    raise NameError("name 'chrage' is not defined")
                await ctx.approval("Ship it?")
            except Exception:
                await ctx.step("refund", shop.other)
                raise
            return "shipped"

        return workflow(flow, version=version)

    await deploy(flow_of("first"))
    [request] = (await client.run("flow", "Go")).pending
    await deploy(flow_of("typo"))
    await client.answer(request.task_id, request.request_id, "allow")
    blocked = (await client.wait(request.task_id)).blocked
    assert blocked.cause == pb.BLOCK_CAUSE_REPLAY_ERROR and "chrage" in blocked.message
    assert "(test_conflicts.py, line " in blocked.message
    await deploy(flow_of("mended"))
    assert ((await client.wait(request.task_id)).answer, shop.charges) == ("shipped", [5])


async def test_a_cancel_under_a_typo_still_cleans_up_and_says_what_went_wrong(client, deploy):
    shop = Shop()

    def flow_of(version):
        async def flow(ctx):
            try:
                await ctx.step("charge", shop.charge, 5 if version == "first" else shop.cent)
                await ctx.signal("shipped")
            finally:
                await ctx.step("release", shop.other)

        return workflow(flow, version=version)

    await deploy(flow_of("first"))
    await parked(client, task_id := await client.create("flow", "Go"))
    await deploy(flow_of("typo"))
    await client.cancel(task_id)
    assert ((await client.wait(task_id)).status, shop.charges) == ("cancelled", [5, "other"])
    notices = [each.event.extension_recorded.core.notice.text for each in await client.events(task_id)]
    assert any("clean-up failed: AttributeError" in text for text in notices)


async def test_an_error_past_the_end_of_the_log_still_fails_the_run(client, deploy):
    @workflow
    async def flow(ctx):
        return 1 / await ctx.signal("divisor")

    await deploy(flow)
    task_id = await client.create("flow", "Go")
    await parked(client, task_id)
    await deploy(flow)
    await client.signal(task_id, "divisor", 0)
    assert (await client.wait(task_id)).error.startswith("workflow_error: ZeroDivisionError")


async def test_a_blocked_run_can_be_cancelled(client, edit):
    shop = Shop()
    outcome = await edit(*(lambda ctx, n=n: ctx.step("charge", shop.charge, n) for n in (5, 6)))
    await client.cancel(outcome.task_id)
    assert ((await client.wait(outcome.task_id)).status, shop.charges) == ("cancelled", [5])


async def test_a_reuse_holds_behind_a_read_only_step_that_runs_again(client, edit):
    shop, unstable = Shop(), itertools.count()

    async def body(ctx):
        await ctx.step("look", str, next(unstable), read_only=True)
        return await ctx.step("charge", shop.charge, next(unstable))

    task_id = (await edit(body, body)).task_id
    await client.resume(task_id, reuse=True)
    assert ((await client.wait(task_id)).answer, shop.charges) == ("charged 1", [1])


async def test_a_task_that_was_replaced_does_not_go_on_after_its_replacement_has_acted(client, deploy):
    shop = Shop()

    @workflow
    async def payer(ctx, text):
        if text == "first":
            await ctx.signal("never")
        await ctx.step("charge", shop.charge, 5)

    def flow_of(text, version):
        async def flow(ctx):
            await ctx.task(payer, text)
            await ctx.signal("go")

        return workflow(flow, version=version)

    await deploy(flow_of("first", "1"), payer)
    task_id = await client.create("flow", "Go")
    await parked(client, task_id, pb.WAIT_ON_CHILDREN)
    await deploy(flow_of("second", "2"), payer)
    await client.signal(task_id, "wake")
    await parked(client, task_id)
    await deploy(flow_of("first", "3"), payer)
    await client.signal(task_id, "go")
    assert "started the step 'charge'" in (await client.wait(task_id)).blocked.message
    await client.resume(task_id, reuse=True)
    assert ((await client.wait(task_id)).status, shop.charges) == ("done", [5])


async def test_a_reused_task_goes_back_to_its_own_wave_and_place(client, edit):
    shop = Shop()

    @workflow
    async def payer(ctx, text):
        await ctx.step("charge", shop.charge, text)
        return text

    async def body(ctx, regions, suffix):
        def wave(region):
            return ctx.wave(region, [ctx.task(payer, f"{region}{n}{suffix}") for n in (1, 2, 1)])

        paid = dict(zip(regions, await asyncio.gather(*map(wave, regions)), strict=True))
        return " ".join(each.answer for region in sorted(paid) for each in paid[region])

    before, after = (
        partial(body, regions=["eu", "us"], suffix=""),
        partial(body, regions=["us", "eu"], suffix="!"),
    )
    outcome = await edit(before, after, payer)
    while outcome.blocked:
        await client.resume(outcome.task_id, reuse=True)
        outcome = await client.wait(outcome.task_id)
    assert (outcome.answer, len(shop.charges)) == ("eu1 eu2 eu1 us1 us2 us1", 6)
