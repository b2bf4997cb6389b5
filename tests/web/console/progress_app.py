"""The agents and workflows that the tests of the timeline and the waves drive."""

import asyncio

from noeta_client.content import text_of
from noeta_server import Agent, WorkflowContext, workflow
from noeta_server.models import Model, ModelError, ScriptedModel


class Stalling(Model):
    """Never replies."""

    name = "stalling"

    async def complete(self, request, stream):
        await asyncio.Event().wait()


def check(request):
    number, verdict = text_of(request.messages[0].content).split()
    if verdict == "bad":
        raise ModelError(f"Invoice {number} has no total")
    return "Checked."


def invoices(ctx, count, bad):
    return [ctx.task("checker", f"{number} {'bad' if number in bad else 'good'}") for number in range(count)]


@workflow
async def fails_early(ctx: WorkflowContext, text: str) -> None:
    await ctx.wave("invoices", invoices(ctx, 300, {5}))


@workflow
async def collects(ctx: WorkflowContext, text: str) -> None:
    await ctx.wave("invoices", invoices(ctx, 700, range(33, 700, 37)), on_failure="collect")


stalled = Agent("stalled", Stalling())
checker = Agent("checker", ScriptedModel(check))
