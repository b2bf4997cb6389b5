"""One app in five versions. A job's name is its first message, and its effects are named after it."""

import os
from contextlib import suppress

from chaos.app import charge, effect
from chaos.deploys import MENDED, RAISES, VERSION_VARIABLE
from noeta_client.content import text_of
from noeta_server import Agent, ToolContext, WorkflowContext, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin
from noeta_server.sdk.workflow.results import StepFailed

VERSION = os.environ[VERSION_VARIABLE]


async def _refund(ctx: ToolContext, name: str) -> str:
    """Must never happen twice."""
    return await effect("unsafe", ctx.task_id, name, ctx.idempotency_key)


if VERSION == MENDED:
    refund = tool(_refund, name="repay", approval=True, aliases=["refund"])
else:
    refund = tool(_refund, name="repay" if VERSION == "renamed-tool" else "refund", approval=True)


class Audit(Plugin):
    name, folds = "audit", ("inbox",)

    def reduce(self, state, record):
        if VERSION == RAISES and record.kind == "answer":
            raise KeyError("approver")


def _reply(request):
    job = text_of(request.messages[0].content)
    names = ("charge", refund.name, refund.name)
    if request.replies < len(names):
        return call(names[request.replies], name=f"{job}/{request.replies}")
    return f"finished {job}"


desk = Agent(
    "desk",
    ScriptedModel(_reply),
    tools=[charge, refund],
    plugins=[] if VERSION == "removed-plugin" else [Audit()],
)


@workflow
async def order(ctx: WorkflowContext, job: str) -> str:
    async def pay(name: str, currency: str = "usd") -> str:
        return await effect("unsafe", ctx.task_id, name, ctx.idempotency_key)

    async def ship(name: str) -> str:
        return await pay(name)

    if VERSION == RAISES:
        raise NameError("discount")
    await ctx.signal("go")
    currency = "eur" if VERSION == "edited-step" else "usd"
    # The mended version matches an edited step by its key, and any other by its arguments.
    key = {"step_key": "pay"} if VERSION in ("edited-step", MENDED) else {}
    with suppress(StepFailed):
        await ctx.step("pay", pay, f"{job}/pay", currency, **key)
    # If this came before "pay", a check could not see past its new result, and would say only `may_block`.
    await ctx.step("receipt", str.upper, currency, read_only=True)
    await ctx.signal("go")
    with suppress(StepFailed):
        await ctx.step("ship", ship, f"{job}/ship")
    return f"finished {job}"
