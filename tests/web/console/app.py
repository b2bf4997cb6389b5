"""The agents that the console's tests drive."""

import asyncio

from noeta_server import Agent, WorkflowContext, tool, workflow
from noeta_server.models import Model, ScriptedModel, call
from noeta_server.plugins import Deny, Plugin, Questions
from noeta_server.tools import write

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>\x1b[2J\u202e'
SHOWN_MARKUP = MARKUP.replace("\x1b", "⟨U+001B⟩").replace("\u202e", "⟨U+202E⟩")
HOW = {"id": "how", "question": "Card or voucher?", "options": [{"label": "card"}, {"label": "voucher"}]}


class Rambling(Model):
    """Writes until it is stopped."""

    name = "rambling"

    async def complete(self, request, stream):
        while True:
            stream.write("and so on ")
            await asyncio.sleep(0.05)


class Refusing(Plugin):
    name = "refusing"

    def on_input(self, view, item):
        return Deny("Not allowed")


@tool(approval=True)
def refund(order: int, lines: dict[str, int]) -> str:
    """Refund an order."""
    return f"Refunded {order}."


@tool(approval=True)
def echo(text: str) -> str:
    """Give the text back."""
    return text


@tool(timeout=0.01)
async def wire() -> str:
    """Never answer."""
    await asyncio.Event().wait()


@workflow
async def audit(ctx: WorkflowContext, text: str) -> str:
    await ctx.wave("scan", [ctx.task(agent, "Check") for agent in text.split()], on_failure="collect")
    return "Audited."


refunding = [
    call("ask_user", questions=[HOW]),
    call("refund", order=2**63 + 1, lines={"10": 1, "2": 3}),
    "Refunded to your card.",
]
echoing = [[MARKUP, call(MARKUP), call("echo", text=MARKUP)], "Echoed."]

support = Agent("support", ScriptedModel(refunding), tools=[refund], plugins=[Questions()])
rambler = Agent("rambler", Rambling())
counter = Agent("counter", ScriptedModel(lambda request: f"Reply {request.replies + 1}."))
broken = Agent("broken", ScriptedModel([]))
guarded = Agent("guarded", ScriptedModel([]), plugins=[Refusing()])
echoer = Agent("echoer", ScriptedModel(echoing), tools=[echo])
banker = Agent("banker", ScriptedModel([call("wire"), "It may have gone."]), tools=[wire])
writer = Agent("writer", ScriptedModel([call("write", path="a.txt", content="new\n")]), tools=[write])
looper = Agent("looper", ScriptedModel([call("absent")] * 80 + ["Finished."]))
