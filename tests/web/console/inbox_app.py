"""Agents that need a person in each of the ways that the inbox shows."""

import asyncio
from pathlib import Path

from noeta_server import Agent, WorkflowContext, tool, workflow
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.plugins import Plugin, Questions

# Tests make this file in the workspace, to stand for whatever an engineer mends.
MENDED = Path("mended")
HOW = {"id": "how", "question": "Card or voucher?", "options": [{"label": "card"}, {"label": "voucher"}]}


@tool(approval=True)
def refund(order: int, lines: dict[str, int], memo: str) -> str:
    """Refund an order."""
    return f"Refunded {order}: {lines} {memo!a}"


@tool(timeout=0.01)
async def wire(cents: int) -> str:
    """Never answer."""
    await asyncio.Event().wait()


class Fragile(Plugin):
    name = "fragile"

    def on_start(self, view):
        view.record("began")

    def reduce(self, state, record):
        assert MENDED.exists(), "the ledger is missing"


def once_mended(request):
    if not MENDED.exists():
        raise ModelError("no credit")
    return "Mended."


async def charge() -> dict[str, int]:
    await asyncio.Event().wait()


@workflow
async def checkout(ctx: WorkflowContext, text: str) -> str:
    return f"Receipt {(await ctx.step('charge', charge, timeout=0.01))['receipt']}"


@workflow
async def release(ctx: WorkflowContext, text: str) -> str:
    await ctx.approval("Release it?", {"build": 41})
    return "Decided."


def book(cents: int) -> int:
    return cents


@workflow
async def repriced(ctx: WorkflowContext, text: str) -> int:
    """The price is read outside a step, so changing its file stands for an edit of the code."""
    booked = await ctx.step("book", book, int(Path("price").read_text()))
    await ctx.signal("go")
    return booked


asking = call("refund", order=2**63 + 1, lines={"10": 1, "2": 3}, memo="a\u202eb")
payer = Agent("payer", ScriptedModel([["The parcel was lost.", asking], "Settled."]), tools=[refund])
twice = Agent("twice", ScriptedModel([[asking, asking], "Settled.\n\n" * 40]), tools=[refund])
asker = Agent("asker", ScriptedModel([call("ask_user", questions=[HOW]), "Thanks."]), plugins=[Questions()])
banker = Agent("banker", ScriptedModel([call("wire", cents=9000), "It may have gone."]), tools=[wire])
spender = Agent("spender", ScriptedModel([call("absent"), "Spent."]))
flaky = Agent("flaky", ScriptedModel(once_mended))
fragile = Agent("fragile", ScriptedModel(["Sound."]), plugins=[Fragile()])
