"""Agents and workflows that get stuck in each of the ways that Explain knows."""

import asyncio

from noeta_server import Agent, tool, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.plugins import Questions

# What fails or hangs. A runner in another process starts with nothing broken.
broken = set()


async def work(name: str) -> str:
    if f"{name} hangs" in broken:
        await asyncio.Event().wait()
    if name in broken:
        raise OSError(f"{name} is down")
    return name


async def answer(request):
    if "outage" in broken:
        raise ModelError("overloaded", "transient", retry_after=600)
    if "model" in broken:
        raise ModelError("no credit")
    return await work("model")


def calling(name, first, **options):
    return Agent(name, ScriptedModel([first, "Done."]), **options)


plain = Agent("plain", ScriptedModel(answer))
latest = Agent("latest", ScriptedModel(answer))
pinned = Agent("pinned", ScriptedModel(answer), on_edit="pin")
payer = calling("payer", call("work", name="pay"), tools=[tool(work, approval=True)])
hasty = calling("hasty", call("work", name="pay"), tools=[tool(work, timeout=0.05)])
asker = calling(
    "asker", call("ask_user", questions=[{"id": "q", "question": "Which?"}]), plugins=[Questions()]
)


@workflow
async def flow(ctx, text):
    if text == "sleep":
        await ctx.sleep(7200)
    elif text == "child":
        await ctx.task(flow, "signal")
    elif text == "nested":
        await ctx.task(flow, "step")
    elif text == "collect":
        await ctx.task(flow, "step", on_failure="collect")
    elif text == "signal":
        await ctx.signal("go ahead")
    else:
        await ctx.step("reserve", work, "reserve")
        await ctx.step("confirm", work, "confirm")
        try:
            await ctx.step("pay", work, "pay", timeout=0.05 if "pay hangs" in broken else None)
        except Exception:
            if text == "saga":
                await ctx.step("release", work, "release")
            raise


@workflow
async def edited(ctx, text):
    if "typo" in broken:
        raise NameError("typo")
    await ctx.step("pay", work, "more" if "edit" in broken else "pay")
    await ctx.signal("go")


agents = [plain, pinned, payer, hasty, asker, flow, edited, latest]
