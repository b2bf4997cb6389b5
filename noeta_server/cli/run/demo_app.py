"""The agent of `noeta demo`. Its tools work on files in the workspace."""

import asyncio
import csv

from noeta_server import Agent, ToolContext, tool
from noeta_server.cli.run.demo import LEDGER, ORDERS, SETTLEMENT
from noeta_server.models import ScriptedModel, call


@tool(read_only=True)
def look_up_order(ctx: ToolContext, order_id: int) -> str:
    """Read one order."""
    with open(ctx.cwd / ORDERS, newline="") as file:
        order = next(row for row in csv.DictReader(file) if int(row["id"]) == order_id)
    return f"{order['item']}, {order['cents']} cents, {order['state']}"


@tool
def refund(ctx: ToolContext, order_id: int, cents: int) -> str:
    """Send money back. A second run would pay a second time."""
    with open(ctx.cwd / LEDGER, "a") as ledger:
        print(f"order {order_id}: {cents} cents", file=ledger)
    return f"sent {cents} cents"


@tool(retry_safe=True)
async def wait_for_bank(ctx: ToolContext) -> str:
    """Wait until the bank has settled the refund."""
    settlement = ctx.cwd / SETTLEMENT
    while not (settlement.exists() and (text := settlement.read_text())):
        await asyncio.sleep(0.05)
    return text


desk = Agent(
    "desk",
    prompt="You handle refunds.",
    tools=[look_up_order, refund, wait_for_bank],
    model=ScriptedModel(
        [
            call("look_up_order", order_id=7),
            call("refund", order_id=7, cents=1250),
            call("wait_for_bank"),
            "Order 7 is refunded: 1250 cents, settled by the bank.",
        ]
    ),
)
