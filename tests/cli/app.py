"""The agents that the process tests host."""

import asyncio
import os
import socket

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.models.base import Model, ModelError

HOSTILE = "\x1b]0;title\x07\x1b[2J\x9b1m[bold red]x[/bold red] [/oops] :smile:"


async def record(name, detail=""):
    reader, writer = await asyncio.open_connection("127.0.0.1", int(os.environ["JOURNAL_PORT"]))
    writer.write(f"{name} {detail}\n".encode())
    await reader.read()
    writer.close()


@tool
async def pay(ctx: ToolContext) -> str:
    """Must never run twice."""
    await record("pay", ctx.idempotency_key)
    return "paid"


@tool(retry_safe=True)
async def ship(ctx: ToolContext) -> str:
    """May run again."""
    await record("ship", ctx.idempotency_key)
    return "shipped"


@tool
async def block_the_loop() -> str:
    """Never yields to its event loop."""
    with socket.create_connection(("127.0.0.1", int(os.environ["JOURNAL_PORT"]))) as connection:
        connection.sendall(b"block\n")
        connection.recv(1)
    return "unblocked"


@tool(approval=True)
def refund(cents: int) -> str:
    """Needs a person."""
    return f"refunded {cents}"


@tool
def repeat(text: str) -> str:
    """Returns its argument, and prints it."""
    print(text)
    return text


class Journaled(ScriptedModel):
    async def complete(self, request, stream):
        await record(f"model{request.replies}", request.task_id)
        return await super().complete(request, stream)


class Flaky(Model):
    """Breaks off its first try, and pauses in each once it has written a line."""

    name = "flaky"

    def __init__(self):
        self.tried = set()

    async def complete(self, request, stream):
        if not request.replies:
            return await ScriptedModel([call("repeat", text="watching")]).complete(request, stream)
        if request.task_id not in self.tried:
            self.tried.add(request.task_id)
            await self._write_until_seen(stream, "false start\n", "first_try")
            raise ModelError("the stream broke", "transient", retry_after=0)
        await self._write_until_seen(stream, "true start\n", "second_try")
        message = text_message("true start\nand end", role=pb.ROLE_ASSISTANT)
        return pb.ModelResponse(message=message, stop_reason=pb.STOP_REASON_END_TURN)

    async def _write_until_seen(self, stream, text, entry):
        # Live text is best effort, so the test first lets its watcher arrive.
        await record("before_writing")
        stream.write(text)
        await record(entry)


def last_said(request):
    return f"you said {text_of(request.messages[-1].content)}"


echo = Agent("echo", model=ScriptedModel(last_said))
broken = Agent("broken", model=ScriptedModel([]))
flaky = Agent("flaky", tools=[repeat], model=Flaky())
shop = Agent("shop", tools=[pay, ship], model=Journaled([call("pay"), call("ship"), "sold"]))
blocker = Agent("blocker", tools=[block_the_loop], model=ScriptedModel([call("block_the_loop"), "through"]))
desk = Agent("desk", tools=[refund], model=ScriptedModel([call("refund", cents=500), "settled"]))
hostile = Agent("hostile", tools=[repeat], model=ScriptedModel([call("repeat", text=HOSTILE), HOSTILE]))
