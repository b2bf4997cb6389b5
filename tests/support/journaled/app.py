"""The agents that the process tests host."""

import asyncio
import ctypes
import json
import os
import signal
import socket

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Ask, Plugin, Questions
from noeta_server.sdk.model import Model, ModelError
from noeta_server.sdk.tool import ToolOutput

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
    """Never yields to its event loop, nor lets a signal interrupt it, like a long call into C."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    with socket.create_connection(("127.0.0.1", int(os.environ["JOURNAL_PORT"]))) as connection:
        connection.sendall(b"block\n")
        connection.recv(1)
    signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return "unblocked"


@tool
def keep_the_lock() -> str:
    """Waits inside a call into C that does not release the interpreter's lock, so no other thread runs."""
    with socket.create_connection(("127.0.0.1", int(os.environ["JOURNAL_PORT"]))) as connection:
        connection.sendall(b"block\n")
        ctypes.PyDLL(None).read(connection.fileno(), ctypes.create_string_buffer(1), 1)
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
hog = Agent("hog", tools=[keep_the_lock], model=ScriptedModel([call("keep_the_lock"), "through"]))
hostile = Agent("hostile", tools=[repeat], model=ScriptedModel([call("repeat", text=HOSTILE), HOSTILE]))


def last_results(request):
    blocks = [block for message in request.messages[2:] for block in message.content]
    return "heard " + " ".join(block.text or text_of(block.tool_result.content) for block in blocks)


def after(*calls):
    """Makes the calls, then says what came back."""
    return ScriptedModel(lambda request: last_results(request) if request.replies else list(calls))


@tool
async def edit(ctx: ToolContext) -> ToolOutput:
    """Has something for a front end to show."""
    ctx.notify("mind the gap")
    return ToolOutput("edited", meta={"diff": "-was\n+is\n", "exit_code": 7})


class Review(Plugin):
    name = "review"

    def before_tool(self, view, call):
        return Ask("Apply this?", show={"diff": f"-old\n+new{HOSTILE}\n"})


def describe(request):
    images = [b.image.media_type for b in request.messages[-1].content if b.HasField("image")]
    said = [text_of(message.content) for message in request.messages if message.role == pb.ROLE_USER]
    return json.dumps({"images": images, "said": said})


def options(*labels):
    return [{"label": label} for label in labels]


QUESTIONS = [
    {"id": "size", "question": "Which size?", "options": options("Small", "Large")},
    {"id": "top", "question": "Toppings?", "options": options("Ham", "Egg", "Kale"), "multiSelect": True},
    {"id": "name", "question": "Your name?"},
]
waiter = Agent("waiter", plugins=[Questions()], model=after(call("ask_user", questions=QUESTIONS)))
clerk = Agent("clerk", tools=[refund], model=after(call("refund", cents=500)))
pair = Agent("pair", tools=[refund], model=after(call("refund", cents=1), call("refund", cents=2)))
twice = Agent(
    "twice", tools=[refund], model=ScriptedModel([call("refund", cents=1), call("refund", cents=2), "both"])
)
boss = Agent("boss", subagents=[clerk], model=after(call("delegate", agent="clerk", task="refund it")))
editor = Agent("editor", tools=[edit], plugins=[Review()], model=after(call("edit")))
mirror = Agent("mirror", model=ScriptedModel(describe))
