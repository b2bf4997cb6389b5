"""Models and tools that let a test hold a task at a chosen point."""

import asyncio
from contextlib import aclosing

import msgspec

from noeta_client import v1 as pb
from noeta_client.content import text_message, text_of
from noeta_server import tool
from noeta_server.models import Model, ScriptedModel
from tests.support.logs import names


class Recording(ScriptedModel):
    """A scripted model that keeps a copy of every request."""

    def __init__(self, script, **options):
        super().__init__(script, **options)
        self.requests = []

    async def complete(self, request, stream):
        self.requests.append(msgspec.structs.replace(request, messages=list(request.messages)))
        return await super().complete(request, stream)


class Stalling(Model):
    """Streams `text` and hangs on its first call; later calls answer."""

    name = "stalling"

    def __init__(self, text="Once upon"):
        self.text, self.calls = text, []
        self.entered, self.interrupted = asyncio.Event(), asyncio.Event()

    async def complete(self, request, stream):
        self.calls.append(list(request.messages))
        if len(self.calls) > 1:
            return reply("Done.")
        stream.write(self.text)
        self.entered.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.interrupted.set()


class Dictating(Model):
    """Streams what `say` is given, and never ends its reply."""

    name = "dictating"

    def __init__(self):
        self._pieces = asyncio.Queue()

    async def say(self, text):
        self._pieces.put_nowait(text)
        await self._pieces.join()

    async def complete(self, request, stream):
        while True:
            stream.write(await self._pieces.get())
            self._pieces.task_done()


def live_text_of(client, task_id):
    return aclosing(client.watch(task_id, live_text=True))


async def read_text(updates, expected):
    """Read a watch until it has brought this much live text, which must be `expected`."""
    text = ""
    while len(text) < len(expected):
        text += getattr(await anext(updates), "text", "")
    assert text == expected


class Gate:
    """`gate.tool` reports that it has started, then waits until `gate.open()`."""

    def __init__(self, name="hold", **options):
        self.entered, self.left, self._open = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.starts = 0

        async def hold() -> str:
            self.starts += 1
            self.entered.set()
            try:
                await self._open.wait()
            finally:
                self.left.set()
            return f"{name} finished"

        self.tool = tool(hold, name=name, **options)

    def open(self):
        self._open.set()


def reply(text, stop=pb.STOP_REASON_END_TURN, **usage):
    message = text_message(text, role=pb.ROLE_ASSISTANT) if text else pb.Message()
    return pb.ModelResponse(message=message, stop_reason=stop, usage=pb.Usage(**usage), model="test")


def spoken(messages):
    """Each message as its text, with calls as `name()` and results as `-> text`."""

    def show(block):
        if block.HasField("tool_use"):
            return f"{block.tool_use.name}()"
        return f"-> {text_of(block.tool_result.content)}" if block.HasField("tool_result") else block.text

    return [" | ".join(map(show, message.content)) for message in messages]


def results(events):
    return [each.event.tool_finished for each in events if each.event.HasField("tool_finished")]


async def crash(runner):
    """Stop an in-process runner with nothing recorded or released, as a kill would."""
    await runner.__aexit__(None, None, None)


async def until(client, task_id, name, after=0):
    """Return the first event with that short name."""
    async with aclosing(client.watch(task_id, after=after)) as log:
        async for recorded in log:
            if names([recorded]) == [name]:
                return recorded
    raise AssertionError(f"the task ended with no {name}")
