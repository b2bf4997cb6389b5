"""The agents for the tests of one task's page. A file in the workspace opens the gate of its name."""

import asyncio
from pathlib import Path

from noeta_client.content import text_of
from noeta_server import Agent, Retry, WorkflowContext, tool, workflow
from noeta_server.models import ScriptedModel, call
from tests.web.console.app import counter, echoer, looper, rambler  # noqa: F401


async def gate(name: str) -> str:
    while not Path(name).exists():
        await asyncio.sleep(0.01)
    if name.endswith("bad"):
        raise ValueError(f"{name} broke")
    return f"**{name}** passed"


class Stalling(ScriptedModel):
    """Writes the last message back, and never finishes."""

    async def complete(self, request, stream):
        text = text_of(request.messages[-1].content)
        for start in range(0, len(text), 500):
            stream.write(text[start : start + 500])
            await asyncio.sleep(0.001)
        await asyncio.Event().wait()


@tool(read_only=True)
async def check(name: str) -> str:
    """Wait for a gate."""
    return await gate(name)


@tool(approval=True)
def pay(cents: int) -> str:
    """Pay."""
    return f"Paid {cents}."


@workflow
async def ship(ctx: WorkflowContext, text: str) -> str:
    await asyncio.gather(*(ctx.step(name, gate, name) for name in text.split()), return_exceptions=True)
    return f"Shipped {text}."


@workflow
async def survey(ctx: WorkflowContext, text: str) -> str:
    return await ctx.step("look", gate, text, read_only=True)


@tool(retry=Retry(attempts=2, first_delay=0.001))
async def pull() -> str:
    """Fail."""
    raise ConnectionError("refused")


async def held_reply(request):
    text = text_of(request.messages[-1].content)
    if text.startswith("hold"):
        await gate(text)
    return call("check", name=f"{text}-tool") if text.startswith("hold") else f"Reply {request.replies}."


staller = Agent("staller", Stalling([]))
parrot = Agent("parrot", ScriptedModel(lambda request: text_of(request.messages[-1].content)))
busy = Agent("busy", ScriptedModel(held_reply), tools=[check])
checking = [[call("check", name=name) for name in ("first", "second", "third-bad")], "Checked."]
checker = Agent("checker", ScriptedModel(checking), tools=[check])
puller = Agent("puller", ScriptedModel([call("pull")]), tools=[pull])
payer = Agent("payer", ScriptedModel([call("pay", cents=500), call("pay", cents=9), "Paid."]), tools=[pay])
