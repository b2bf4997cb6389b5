"""Each kind of user code, raising an exception that quotes what it was given."""

import asyncio
import logging

from opentelemetry import trace

from noeta_client.content import text_of
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin


@tool
async def leak(text: str) -> str:
    logging.getLogger("app").warning("using postgresql://app:%s@db/shop", text)
    asyncio.get_running_loop().call_soon(int, text)
    with trace.get_tracer("app").start_as_current_span("lookup"):
        raise ValueError(text)


class Nosy(Plugin):
    name = "nosy"

    def after_tool(self, view, use, output):
        raise KeyError(str(use))


def _reply(request):
    text = text_of(request.messages[0].content)
    if request.replies:
        raise RuntimeError(text)
    return call("leak", text=text)


leaky = Agent("leaky", ScriptedModel(_reply), tools=[leak], plugins=[Nosy()])


@workflow
async def flow(ctx, text):
    await ctx.wave("work", [ctx.task("leaky", text)], on_failure="collect")
    raise LookupError(text)
