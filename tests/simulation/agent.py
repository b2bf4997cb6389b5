"""One claim's work: the real kernel and the runner's real ClaimedLog, with a made-up model and tools."""

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.keys import derive
from noeta_server.kernel.agent.decide import decide
from noeta_server.kernel.agent.fold import apply, fold
from noeta_server.kernel.agent.replies import reply_events
from noeta_server.kernel.agent.steps import CallModel, Post, Resume, StartTools, Verdict, Vet, Yield
from noeta_server.kernel.task import events
from noeta_server.kernel.task.events import Results
from noeta_server.runner.log import ClaimedLog
from noeta_server.store.tasks.records import pages
from tests.simulation.store import NAMESPACE
from tests.support.agents import reply

AGENT = "agent"
_UNSAFE = ["write", "gated"]
_TOOLS = ["read", "read", "write", "remind", *_UNSAFE]
_SPAWNING = ["delegate", "background"]
# Past this many replies the model only answers, so that every task can finish.
_REPLIES_WITH_CALLS = 4


class AgentRun:
    def __init__(self, store, clients, claimed):
        self.store, self.world, self.facts, self.clients = store, store.world, store.facts, clients
        self.log = ClaimedLog(claimed, link=None, appender=self)
        self._first_events = claimed.events

    def submit(self, staged):
        return self.store.append(staged)

    async def drive(self):
        log = self.log
        recorded = self._first_events or await self.store.call(
            lambda batch: (
                pages.read_events(batch.db, batch.tasks.get(NAMESPACE, log.task_id), 0, log.committed).events
            )
        )
        log.load(fold(log.task_id, recorded), apply)
        verdicts = {}
        while log.held and not log.draining:
            await log.catch_up()
            match step := decide(log.state, verdicts, self.world.now):
                case Vet(call):
                    verdicts[call.id] = _verdict(call.use)
                case Results():
                    log.stage(step.events)
                    log.posts += step.posts
                case Post():
                    log.posts += step.posts
                case CallModel():
                    await self._call_model()
                case StartTools():
                    await self._run_tools([verdict.use for verdict in step.verdicts])
                case Resume(call):
                    log.stage([_finished(call.id)])
                case Yield():
                    self.clients.race(log.task_id)
                    await log.commit([step.event])
        if log.held:
            await log.commit()

    async def _call_model(self):
        log, random = self.log, self.world.random
        state = log.state
        called = pb.Event(model_called=pb.ModelCalled(attempt=state.turn.model_call.starts + 1))
        if (await log.commit([called])).withheld:
            return
        await self.world.pause(1)
        if log.cancel_unread:
            return
        response = reply("An answer")
        if state.history.replies < _REPLIES_WITH_CALLS and self.world.chance(0.7):
            response = reply("", pb.STOP_REASON_TOOL_USE)
            tools = _TOOLS if state.created.parent_id else _TOOLS + _SPAWNING
            for name in random.choices(tools, k=random.randint(1, 3)):
                response.message.content.add(tool_use=pb.ToolUse(id="call", name=name, input_json="{}"))
        log.stage(reply_events(state, response))

    async def _run_tools(self, uses):
        log = self.log
        if (await log.commit([pb.Event(tool_started=pb.ToolStarted(call=use)) for use in uses])).withheld:
            return
        self.world.random.shuffle(uses)
        for use in uses:
            await self.world.pause(0.3)
            self.facts.ran(log.task_id, use, unsafe=use.name in _UNSAFE)
            await self.world.pause(0.7)
            if use.name == "remind":
                at = self.world.now + self.world.random.uniform(0, 5)
                log.stage([events.core(timer=pb.Timer(name=use.id, at=at, text="A reminder"))])
            log.stage([await self._spawn(use) if use.name in _SPAWNING else _finished(use.id)])
            if use is not uses[-1]:
                await log.commit()

    async def _spawn(self, use):
        log, background = self.log, use.name == "background"
        child_id = derive(log.task_id, use.id)
        if child_id not in log.state.children:
            say = pb.Say(message=text_message("A part of the work", pb.ORIGIN_AGENT))
            child = pb.NewChild(task_id=child_id, agent=AGENT, say=say, by_model=True)
            spawned = pb.SpawnedChild(id=child_id, call_id=use.id, background=background)
            intent = [events.core(spawned=pb.Spawned(children=[spawned]))]
            if (await log.commit(intent, children=[child])).withheld:
                return events.tool_failed(use.id, "No child was started.")
        if background:
            return _finished(use.id)
        return events.core(parked=pb.Parked(call_id=use.id, on=pb.WAIT_ON_CHILDREN, keys=[child_id]))


def _verdict(use):
    ask = "May I?" if use.name == "gated" else ""
    return Verdict(use, read_only=use.name == "read", retry_safe=use.name not in _UNSAFE, ask=ask)


def _finished(call_id):
    result = pb.ToolResult(call_id=call_id, content=[pb.Block(text="Done")])
    return pb.Event(tool_finished=pb.ToolFinished(result=result))
