"""An assistant for one conversation that goes on for days."""

from pathlib import Path

from noeta_server import Agent, ToolContext, tool
from noeta_server.plugins import Compaction

# Far less than the models allow, since every turn pays for all that is in it.
WINDOW = 32_000


@tool(read_only=True)
def read_document(ctx: ToolContext, name: str) -> str:
    """The text of one of the user's documents."""
    return (ctx.workspace / "documents" / Path(name).name).read_text("utf-8")


@tool
def add_todo(ctx: ToolContext, text: str) -> str:
    """Add a line to the user's to-do list."""
    with open(ctx.workspace / "todo.txt", "a", encoding="utf-8") as todo:
        print(text, file=todo)
    return "Added."


assistant = Agent(
    "companion",
    "anthropic:claude-sonnet-5-6",
    prompt="You help one person through their week. Keep their to-do list, and read documents when asked.",
    tools=[read_document, add_todo],
    plugins=[Compaction(window=WINDOW)],
)
