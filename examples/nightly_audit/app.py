"""A workflow that has a model check every invoice in a folder."""

import os
from pathlib import Path

from noeta_server import Agent, WorkflowContext, tool, workflow

INVOICES = Path("invoices")


def list_invoices() -> list[str]:
    return sorted(os.listdir(INVOICES))


@tool(read_only=True)
def read_invoice(name: str) -> str:
    """The text of one invoice."""
    return (INVOICES / Path(name).name).read_text("utf-8")


checker = Agent(
    "checker",
    "openai-chat:auditor",
    prompt="Read the invoice that you are given. Answer OK if its sums are right, or else say what is wrong.",
    tools=[read_invoice],
    subagents=["checker"],
)


@workflow
async def audit(ctx: WorkflowContext, title: str) -> dict[str, object]:
    names = await ctx.step("list", list_invoices, retry_safe=True)
    tasks = [ctx.task("checker", name, config={"max_turns": 6}) for name in names]
    results = await ctx.wave("check", tasks, concurrency=20, quorum=0.9)
    checked = {name: each.answer for name, each in zip(names, results, strict=True) if each.status == "done"}
    return {
        "title": title,
        "checked": len(checked),
        "findings": {name: answer for name, answer in checked.items() if answer != "OK"},
        "unchecked": [name for name in names if name not in checked],
    }
