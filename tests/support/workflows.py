"""An agent for workflows to start, and ways to look at a run."""

import asyncio
from collections import Counter, defaultdict

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent
from noeta_server.models import ModelError, ScriptedModel


class Echo:
    """Answers with its input in capitals. "fail…" fails; "hold…" waits for `release`."""

    def __init__(self):
        self.calls, self.entered, self.release = Counter(), defaultdict(asyncio.Event), asyncio.Event()
        self.agent = Agent("echo", ScriptedModel(self._reply))

    async def _reply(self, request):
        text = text_of(request.messages[0].content)
        self.calls[text] += 1
        self.entered[text].set()
        if text.startswith("fail"):
            raise ModelError(f"{text} is broken")
        if text.startswith("hold"):
            await self.release.wait()
        return text.upper()


def tasks(ctx, text):
    return [ctx.task("echo", word) for word in text.split()]


def records(log, kind):
    found = (recorded.event.extension_recorded.workflow for recorded in log)
    return [getattr(record, kind) for record in found if record.HasField(kind)]


async def parked(client, task_id, on=pb.WAIT_ON_EXTERNAL, after=0):
    """Return the seq at which the run next waits on that."""
    async for recorded in client.watch(task_id, after=after):
        if recorded.event.waiting.on == on:
            return recorded.seq
    raise AssertionError(f"the run ended: {await client.wait(task_id)}")
