"""The app that `noeta serve` hosts: a support agent, and the billing agent to which it hands refunds."""

import os
from typing import Annotated

from pydantic import Field

from noeta_server import Agent, TaskView, ToolContext, ToolError, tool

from . import offline
from .shop import Order, open_shop

REVIEW_ABOVE = 5_000
LARGEST_REFUND = 20_000
MODEL = os.environ.get("HELPDESK_MODEL")


@tool(read_only=True)
async def orders(ctx: ToolContext) -> list[Order]:
    """List this customer's orders. Amounts are in cents."""
    # The customer comes from the request's context, so the model cannot name another.
    return await ctx.deps.orders(ctx.context["customer"])


@tool(approval=lambda cents: cents > REVIEW_ABOVE, retry_safe=True)
async def refund(
    ctx: ToolContext, order_id: int, cents: Annotated[int, Field(gt=0, le=LARGEST_REFUND)]
) -> str:
    """Send money back for one of this customer's orders."""
    if not await ctx.deps.refund(ctx.secrets["shop_token"], order_id, cents, ctx.idempotency_key):
        raise ToolError(f"You have no order {order_id} with {cents} cents left to refund.")
    return f"Refunded {cents} cents for order {order_id}."


def support_prompt(view: TaskView) -> str:
    return f"You help {view.context['name']} with their orders. Hand refunds to billing."


def billing_prompt(view: TaskView) -> str:
    return f"You handle refunds for {view.context['name']}. Hand anything else to support."


billing = Agent(
    "billing",
    MODEL or offline.billing,
    description="Refunds",
    prompt=billing_prompt,
    tools=[orders, refund],
    handoffs=["support"],
    deps=open_shop,
)
support = Agent(
    "support",
    MODEL or offline.support,
    description="Questions about orders",
    prompt=support_prompt,
    tools=[orders],
    handoffs=[billing],
    deps=open_shop,
)
