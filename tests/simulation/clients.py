"""Clients that create tasks, talk to them, answer them and cancel them, often at the worst moment."""

import itertools
from contextlib import suppress

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_client.contract.text import to_json
from noeta_client.errors import (
    AgentNotFound,
    AlreadyAnswered,
    InvalidRequest,
    NotBlocked,
    RequestClosed,
    TaskEnded,
)
from noeta_server.store.queries import listings
from noeta_server.store.tasks import creation, posting
from noeta_server.store.txn.callers import Caller
from tests.simulation.agent import AGENT
from tests.simulation.store import NAMESPACE
from tests.simulation.world import FAULTS_S
from tests.support.random_workflows import CHANGES, FLOW, SIGNALS, Ledger, Plan

_CALLER = Caller("client", NAMESPACE)


class Clients:
    def __init__(self, store):
        self.store, self.world, self.facts = store, store.world, store.facts
        self._numbers = itertools.count()
        self.ledger = Ledger(self.world.random, 1.0, self.facts.broke, self.facts.seen)

    def _say(self):
        when = self.world.random.choice([pb.WHEN_NOW, pb.WHEN_NEXT_TURN])
        return pb.Say(message=text_message(f"Message {next(self._numbers)}", pb.ORIGIN_HUMAN), when=when)

    async def converse(self):
        world = self.world
        await world.pause(FAULTS_S * 0.7)
        config = pb.TaskConfig(one_shot=world.chance(0.7))
        if world.chance(0.4):
            config.approval_timeout = 2
        task_id = await self._create(AGENT, config, self._say())
        for _ in range(world.random.randint(0, 3)):
            await world.pause(8)
            if world.faulty:
                await self._interject(task_id)

    async def run_workflow(self):
        world = self.world
        await world.pause(FAULTS_S * 0.3)
        plan = Plan(world.random.randrange(10**9), world.random.choice(["nothing", *CHANGES]))
        say = pb.Say(message=text_message(to_json(plan), pb.ORIGIN_HUMAN))
        await self._create(FLOW, pb.TaskConfig(unattended=world.chance(0.15)), say)

    async def tend_runs(self):
        """Signal the runs, and tell those that are blocked to reuse what they have recorded."""
        world = self.world
        while True:
            await world.pause(4)
            for task in self.store.tasks():
                if task.agent == FLOW and not task.ended:
                    world.spawn(self._signal(task.id))
                    if task.blocked:
                        world.spawn(self._resume(task))

    async def _resume(self, task):
        choice = pb.RESUME_CHOICE_REUSE if task.block_cause == pb.BLOCK_CAUSE_REPLAY_CONFLICT else None
        with suppress(InvalidRequest, NotBlocked):
            await self.post(task.id, resume=pb.Resume(choice=choice))

    def _signal(self, task_id):
        name = self.world.random.choice(SIGNALS)
        return self.post(task_id, external=pb.External(name=name, data_json=str(next(self._numbers))))

    def race_run(self, task_id):
        """The run is about to append."""
        if self.world.fault(0.01):
            self.world.spawn(self.post(task_id, cancel=pb.Cancel(force=self.world.chance(0.2))))
        elif self.world.fault(0.03):
            self.world.spawn(self._signal(task_id))

    async def _create(self, agent, config, say):
        key = f"task {next(self._numbers)}"
        request = pb.CreateRequest(agent=agent, config=config, say=say, dedupe_key=key)
        task_id, accepted = creation.task_id_for(_CALLER, request), None
        while accepted is None:
            await self.world.pause(0.5)
            with suppress(AgentNotFound):
                accepted = await self.store.call(
                    lambda batch: creation.create(batch, _CALLER, task_id, request)
                )
        self.facts.posts.append((pb.InboxBody(message=request.say), accepted))
        return task_id

    def race(self, task_id):
        """The task is about to hand its claim back, or to end."""
        if self.world.fault(0.3):
            self.world.spawn(self._interject(task_id))

    async def _interject(self, task_id):
        if self.world.chance(0.7):
            await self.post(task_id, message=self._say())
        else:
            await self.post(task_id, cancel=pb.Cancel(turn_only=self.world.chance(0.4)))

    async def post(self, task_id, **body):
        key = "" if "answer" in body else f"post {next(self._numbers)}"
        request = pb.PostRequest(task_id=task_id, body=pb.InboxBody(**body), dedupe_key=key)
        with suppress(TaskEnded, AlreadyAnswered, RequestClosed):
            accepted = await self.store.call(lambda batch: posting.post(batch, _CALLER, request))
            # A cancel of a task that has ended is accepted, and posts nothing.
            if accepted.inbox_seq:
                self.facts.posts.append((request.body, accepted))

    async def approve(self):
        """Two people may answer one request at once, and differently."""
        world = self.world
        while True:
            await world.pause(4)
            for asked in self.store.read(listings.list_pending, NAMESPACE, pb.ListPendingRequest()).requests:
                for _ in range(world.random.randint(1, 2)):
                    decision = pb.DECISION_ALLOW if world.chance(0.7) else pb.DECISION_DENY
                    answer = pb.Answer(request_id=asked.request_id, decision=decision)
                    world.spawn(self.post(asked.task_id, answer=answer))
