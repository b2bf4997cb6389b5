"""An agent that pays each refund once, and only when a person allows it."""

import sqlite3
from contextlib import closing
from pathlib import Path

from noeta_server import Agent, ToolContext, tool


def pay(ledger: Path, key: str, order: str, cents: int) -> None:
    """Stands for a payment service, which ignores a key that it has seen."""
    with closing(sqlite3.connect(ledger)) as db, db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (key TEXT PRIMARY KEY, order_id TEXT, cents INTEGER)")
        db.execute("INSERT OR IGNORE INTO refunds VALUES (?, ?, ?)", (key, order, cents))


@tool(approval=True, retry_safe=True)
def refund(ctx: ToolContext, order: str, cents: int) -> str:
    """Send money back for one order."""
    pay(ctx.workspace / "ledger.db", ctx.idempotency_key, order, cents)
    return f"Refunded {cents} cents for {order}."


desk = Agent(
    "refund-desk", "anthropic:claude-sonnet-5-6", tools=[refund], prompt_dir=Path(__file__).parent / "prompts"
)
