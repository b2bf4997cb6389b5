"""The agents of the stored releases. Their names, scripts and calls must not change."""

from noeta_server import Agent, ToolContext, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Questions


@tool(approval=True)
async def pay(cents: int) -> str:
    return f"paid {cents}"


@tool(read_only=True)
async def dump() -> str:
    return "0123456789" * 5_001


@tool
async def remind(ctx: ToolContext) -> str:
    ctx.set_timer("later", 3600, "Time is up")
    return "set"


@workflow(version="1")
async def flow(ctx, text):
    drawn = await ctx.step("draw", lambda: 7)
    [result] = await ctx.wave("pay", [ctx.task("payer", text)])
    return f"{drawn} {result.answer}"


payer = Agent("payer", ScriptedModel([call("pay", cents=9007199254740993), "Paid."]), tools=[pay])
question = call("ask_user", questions=[{"id": "q", "question": "Why?"}])
talk = [call("dump"), "One.", call("read_result", call_id="call_1", offset=50_000), "Two."]
AGENTS = [
    flow,
    Agent(
        "boss", ScriptedModel([call("delegate", agent="payer", task="Pay"), "Delegated."]), subagents=[payer]
    ),
    Agent("asker", ScriptedModel([question, "Asked."]), plugins=[Questions()]),
    Agent("sleeper", ScriptedModel([call("remind"), "Set.", "Woke."]), tools=[remind]),
    Agent("talker", ScriptedModel(talk), tools=[dump]),
]
