"""An agent that makes output of any size on request."""

from noeta_client.content import text_of
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call


@tool(read_only=True)
async def produce(size: int) -> str:
    return "x" * (size - 1) + "$"


def obey(request):
    """`produce N` reports the end of the tool's result, `say N` says that much, and the rest is measured."""
    last = request.messages[-1].content
    if last[0].HasField("tool_result"):
        return text_of(last[0].tool_result.content)[-200:]
    match text_of(last).split():
        case ["produce", size]:
            return call("produce", size=int(size))
        case ["say", size]:
            return "x" * int(size)
    return str(sum(len(block.text) + len(block.image.data) for block in last))


sizer = Agent("sizer", ScriptedModel(obey), tools=[produce])


@workflow
async def wide(ctx, text):
    return str(len(await ctx.wave("all", (ctx.task("sizer", "hi") for _ in range(int(text))))))
