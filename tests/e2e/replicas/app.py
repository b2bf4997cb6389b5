"""An agent whose tool writes each start to a journal outside Noeta."""

import os

from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call


@tool
async def effect(ctx: ToolContext) -> str:
    with open(os.environ["JOURNAL"], "a") as journal:
        journal.write(f"{ctx.idempotency_key}\n")
    return "done"


worker = Agent("worker", ScriptedModel([*[call("effect")] * 3, "Finished."]), tools=[effect])
talker = Agent("talker", ScriptedModel(lambda request: "Hello."))
