"""Short stories that together produce every event, inbox kind and core record."""

import asyncio
from collections import Counter

from noeta_client import v1 as pb
from noeta_server import Agent, Retry, ToolContext, tool, workflow
from noeta_server.models import Model, ModelError, ScriptedModel, call
from noeta_server.plugins import Deny, Plugin, Questions
from tests.support.agents import reply, until


class Censor(Plugin):
    name = "censor"

    def on_input(self, view, item):
        return Deny("no") if "forbidden" in str(item) else None


class World:
    """The agents, and the outside that they act on. `point` is awaited before and after each effect."""

    def __init__(self, point=None):
        self._point = point or (lambda: asyncio.sleep(0))
        # Unsafe effects by idempotency key, and model calls by task and position.
        self.unsafe, self.asked = Counter(), Counter()
        self.streaming = asyncio.Event()
        self._overloaded = True
        child = Agent("child", self._model(["Helped."]))
        self.agents = [
            self._payer(),
            self._helper(child),
            self._teller(),
            self._flow(),
            self._busy(),
            self._tidy(),
        ]

    async def effect(self, counter=None, key=None):
        await self._point()
        if counter is not None:
            counter[key] += 1
        await self._point()

    def _model(self, script):
        async def answer(request):
            await self.effect(self.asked, (request.task_id, request.purpose, request.replies))
            if request.purpose != "turn":
                return "A summary."
            if self._overloaded:
                self._overloaded = False
                raise ModelError("overloaded", "transient")
            return script[request.replies]

        return ScriptedModel(answer)

    def _payer(self):
        @tool(read_only=True)
        async def look() -> str:
            await self.effect()
            return "seen"

        @tool(approval=True, deferred=True)
        async def pay(ctx: ToolContext) -> str:
            await self.effect(self.unsafe, ctx.idempotency_key)
            return "paid"

        script = [
            [pb.Block(thinking=pb.Thinking(text="Hm.")), call("load_tools", names=["pay"]), call("look")],
            [call("pay"), call("ask_user", questions=[{"id": "q", "question": "Why?"}])],
            reply("Half", pb.STOP_REASON_MAX_TOKENS),
            " done.",
        ]
        return Agent("payer", self._model(script), tools=[look, pay], plugins=[Questions()])

    def _helper(self, child):
        @tool(retry_safe=True)
        async def remind(ctx: ToolContext) -> str:
            await self.effect()
            ctx.set_timer("never", 3600)
            ctx.clear_timer("never")
            ctx.set_timer("soon", 0, "Time is up")
            return "set"

        script = [[call("remind"), call("delegate", agent="child", task="Help")], "Waiting.", "Reminded."]
        return Agent("helper", self._model(script), tools=[remind], plugins=[Censor()], subagents=[child])

    def _teller(self):
        world = self

        class Endless(Model):
            name = "endless"

            async def complete(self, request, stream):
                stream.write("Once upon")
                world.streaming.set()
                await asyncio.Event().wait()

        return Agent("teller", Endless())

    def _flow(self):
        @workflow
        async def flow(ctx, text):
            await ctx.sleep(await ctx.random() / 1000)
            [result] = await ctx.wave("help", [ctx.task("child", text)])
            await ctx.step("publish", lambda: self.effect(self.unsafe, ctx.idempotency_key))
            return result.answer

        return flow

    def _step(self, ctx, name):
        """An unsafe step. It is counted by name, so that a second start shows even under a new key."""

        async def act(name):
            await self.effect(self.unsafe, name)
            return name

        return ctx.step(name, act, name)

    def _busy(self):
        failures = [ConnectionError()]

        async def flaky():
            await self.effect()
            if failures:
                raise failures.pop()

        @workflow
        async def busy(ctx, text):
            if text != "Go":
                return f"{text} {await self._step(ctx, 'again')}"
            retried = ctx.step("flaky", flaky, retry_safe=True, retry=Retry(first_delay=0))
            await asyncio.gather(self._step(ctx, "left"), self._step(ctx, "right"), retried)
            racers = [ctx.signal("never"), ctx.sleep(3600), self._step(ctx, "winner")]
            winner = await next(iter(asyncio.as_completed(racers)))
            return await ctx.continue_as_new(winner)

        return busy

    def _tidy(self):
        @workflow
        async def tidy(ctx):
            try:
                await asyncio.gather(ctx.signal("never"), ctx.approval("May I?"))
            finally:
                await asyncio.gather(self._step(ctx, "unlock"), self._step(ctx, "refund"))

        return tidy


async def people(client, world):
    outcome = await client.run("payer", "Go", images=[pb.Image(media_type="image/png", data=b"\x89PNG")])
    await client.answer(outcome.task_id, outcome.pending[0].request_id, decision="allow")
    [question] = (await client.wait(outcome.task_id)).pending
    await client.answer(outcome.task_id, question.request_id, data={"answers": {"q": {"other": "Because"}}})
    return (await client.wait(outcome.task_id)).answer


async def children_time_and_history(client, world):
    task_id = await client.create("helper", "Go")
    seen = [(await client.wait(task_id)).answer]
    await client.signal(task_id, "config", {"max_turns": 5})
    for text in ("forbidden", "/compact", "This runs out of script"):
        await client.send(task_id, text)
        seen.append(((await client.wait(task_id)).error or "").partition(":")[0])
    return seen


async def stop_and_cancel(client, world):
    task_id = await client.create("teller", config={"budget": {"tokens": 1}})
    await client.set_budget(task_id, tokens=1000)
    await client.send(task_id, "Go")
    await world.streaming.wait()
    await client.cancel(task_id, turn_only=True)
    await until(client, task_id, "core/turn_stopped")
    await client.cancel(task_id)
    return (await client.wait(task_id)).status


async def a_workflow(client, world):
    return (await client.run("flow", "Go")).answer


async def side_by_side_and_continued(client, world):
    return (await client.run("busy", "Go")).answer


async def cancel_and_clean_up(client, world):
    task_id = (await client.run("tidy", "Go")).task_id
    await client.cancel(task_id)
    async for _ in client.watch(task_id):
        pass
    return (await client.wait(task_id)).status, world.unsafe["unlock"], world.unsafe["refund"]


# Each with what it returns when nothing goes wrong.
SCENARIOS = {
    people: "Half done.",
    children_time_and_history: ["Reminded.", "blocked", "", "llm_error"],
    stop_and_cancel: "cancelled",
    a_workflow: "Helped.",
    side_by_side_and_continued: "winner again",
    cancel_and_clean_up: ("cancelled", 1, 1),
}
