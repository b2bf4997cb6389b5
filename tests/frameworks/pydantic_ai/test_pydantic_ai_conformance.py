"""Pydantic AI's own suite for durable engines, against a real store and runner. No test is left out."""

import asyncio
import json

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from noeta_server.frameworks import durable
from noeta_server.frameworks.pydantic_ai.durability import NoetaDurability

pytestmark = pytest.mark.long
# The suite asks for anyio's plugin, which would run it on another loop than that of our fixtures.
DurableEngineSuite.pytestmark = []


class Stopping:
    """A turn that hangs once it has been given `limit` results, or else just before it ends."""

    def __init__(self, turn, limit, stopped):
        self.turn, self.limit, self.stopped, self.given = turn, limit, stopped, 0

    def __getattr__(self, name):
        found = getattr(self.turn, name)
        if name not in ("model", "tool", "step", "save"):
            return found

        async def request(*args, **options):
            if name == "save" or self.given == self.limit:
                self.stopped.set_result(self.given)
                await asyncio.Future()
            try:
                return await found(*args, **options)
            finally:
                self.given += 1

        return request


class Engine:
    """A run is left just short of its end, so that recovering it is a real replay on a new runner."""

    name = "Noeta"

    def __init__(self, client, deploy):
        self.client, self.deploy = client, deploy

    def durability(self):
        return NoetaDurability()

    async def run(self, agent, prompt, limit=None):
        self.agent, self.prompt = agent, prompt
        hosted, stopped = durable(agent, name="suite"), asyncio.get_running_loop().create_future()
        run = hosted.plugins[0].run

        async def stopping(turn):
            try:
                return await run(Stopping(turn, limit, stopped))
            except Exception as error:
                stopped.set_exception(error)
                raise

        hosted.plugins[0].run = stopping
        await self.deploy(hosted)
        task = await self.client.create("suite", prompt)
        given = await stopped
        while len(units := await self.units(task)) < given:
            pass
        log = [each.event for each in await self.client.events(task)]
        last = [each.model_replied for each in log if each.HasField("model_replied")][-1:]
        text = "".join(block.text for each in last for block in each.response.message.content)
        return EngineRun(task, text, units)

    async def recover(self, run, *, after=None):
        if after is not None:
            run = await self.run(self.agent, self.prompt, after)
        await self.deploy(durable(self.agent, name="suite"))
        outcome = await self.client.wait(run.id)
        return EngineRun(run.id, outcome.answer or RuntimeError(outcome.error), await self.units(run.id))

    async def units(self, task):
        records = [each.event.extension_recorded.plugin for each in await self.client.events(task)]
        return [json.loads(each.data_json)["key"] for each in records if each.kind == "result"]


class TestNoeta(DurableEngineSuite):
    @pytest.fixture
    def engine(self, client, deploy):
        return Engine(client, deploy)
