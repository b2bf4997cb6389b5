"""Runners that register, claim and renew, and that crash, freeze, drain, lose their link and get copied."""

import itertools
import shutil
from contextlib import ExitStack
from functools import partial

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost, InvalidRequest
from noeta_server.runner.leases import identity
from noeta_server.store.dispatch import claims, runners
from tests.simulation.agent import AGENT, AgentRun
from tests.simulation.store import LEASE_S, NAMESPACE
from tests.simulation.workflows import Workflows
from tests.simulation.world import Process

_CONCURRENCY = 4
_POLL_S = 1.0


async def machine(store, clients, home, *, may_be_old=True, may_be_copied=True):
    """Keeps one runner going, and does it harm while faults last."""
    world, seen = store.world, store.facts.seen
    while True:
        with ExitStack() as held:
            slot = held.enter_context(identity.take_slot(home))
            runner = Runner(store, clients, slot, old=may_be_old and world.fault(0.4))
            world.spawn(runner.serve(), runner.process)
            while runner.process.alive:
                await world.pause(8)
                harm = world.random.choice(["crash", "freeze", "drain", "stall", "copy"])
                if not world.faulty or (harm == "copy" and not may_be_copied):
                    continue
                seen[harm] += 1
                until = world.now + world.random.uniform(0.5, 2.5) * LEASE_S
                if harm == "crash":
                    runner.process.alive = False
                elif harm == "freeze":
                    runner.process.frozen_until = until
                elif harm == "stall":
                    runner.process.stalled_until = until
                elif harm == "copy":
                    may_be_copied, copy = False, shutil.copytree(home, home.with_name(f"{home.name}-twin"))
                    world.spawn(machine(store, clients, copy, may_be_copied=False))
                else:
                    for log in runner.logs:
                        log.draining = True
                        log.changed.set()
        await world.pause(1.5 * LEASE_S)


class Runner:
    """An `old` one hands back about half of the tasks, as if it lacked their plugin."""

    def __init__(self, store, clients, slot, old):
        self.store, self.world, self.facts, self.clients = store, store.world, store.facts, clients
        self.identity, self._slot, self._old = identity.new_identity(), slot, old
        self.process, self.runs = Process(), []
        self._started_through = 0
        self._refused = set()
        self.facts.runners.append(self)
        self._workflows = Workflows(store, clients, self.identity, self.process)

    @property
    def logs(self):
        return [run.log for run in self.runs] + self._workflows.logs

    def _operation(self, operation, request, **more):
        return partial(self._watched, partial(operation, namespace=NAMESPACE, request=request, **more))

    def _watched(self, operation, batch, **more):
        """Only a rival's claim may end a claim that a live runner is working on."""
        rivals = operation.func is claims.claim
        working = [
            (task, task.epoch)
            for runner in ([self] if rivals else self.facts.runners)
            for log in (runner.logs if runner.process.alive else ())
            if (task := batch.tasks.get(NAMESPACE, log.task_id)).held_by(runner.identity, log.lease())
        ]
        result = operation(batch, **more)
        for task, epoch in working:
            if task.epoch != epoch or task.runner_id is None:
                self.facts.broke(f"live_claim_ended_by_{operation.func.__name__}", f"task {task.id}")
        return result

    async def serve(self):
        registration = pb.RegisterRequest(
            runner=self.identity,
            agents=[{"name": AGENT}, *(program.info for program in self._workflows.programs.values())],
            queues=["default"],
            replaces=self._slot.dead_runner(),
        )
        await self.store.call(self._operation(runners.register, registration))
        self._slot.occupy(self.identity.id)
        self.world.spawn(self._renew(), self.process)
        for number in itertools.count(1):
            await self.world.pause(0.5)
            if (room := _CONCURRENCY - len(self.logs)) > 0:
                request = pb.ClaimRequest(
                    runner=self.identity, number=number, max_tasks=room, wait_seconds=_POLL_S
                )
                try:
                    response = await self.store.call(self._operation(claims.claim, request), _POLL_S)
                except InvalidRequest:
                    self.process.alive = False  # Another runner has taken it for dead.
                    return
                for claimed in response.tasks if response else ():
                    self._start(claimed)
                self._started_through = number

    def _start(self, claimed):
        if any((each.task_id, each.epoch) == (claimed.task_id, claimed.epoch) for each in self.facts.claims):
            self.facts.broke("one_claim_for_two_runners", f"task {claimed.task_id}")
        self.facts.claims.append(claimed)
        if any(task == claimed.task_id and epoch == claimed.epoch - 1 for task, epoch in self._refused):
            self.facts.broke("offered_after_hand_back", f"task {claimed.task_id}")
        if claimed.agent != AGENT:
            self._workflows.start(claimed)
        elif self._old and self.world.fault(0.5):
            self.world.spawn(self._hand_back(claimed), self.process)
        else:
            self.runs.append(AgentRun(self.store, self.clients, claimed))
            self.world.spawn(self._work(self.runs[-1]), self.process)

    async def _hand_back(self, claimed):
        lease = pb.Lease(task_id=claimed.task_id, epoch=claimed.epoch)
        request = pb.ReleaseRequest(runner=self.identity, leases=[lease], cannot_run="it is too old")

        def release(batch):
            held = batch.tasks.get(NAMESPACE, lease.task_id).held_by(self.identity, lease)
            runners.release(batch, NAMESPACE, request)
            if held:
                self.store.on_commit(partial(self._refused.add, (lease.task_id, lease.epoch)))

        await self.world.pause(0.5)
        await self.store.call(release)
        self.facts.seen["hand-back"] += 1

    async def _work(self, run):
        try:
            await run.drive()
        except ClaimLost:
            self.facts.seen["fenced out"] += 1
            return
        finally:
            self.runs.remove(run)
        if run.log.held:
            request = pb.ReleaseRequest(runner=self.identity, leases=[run.log.lease()])
            await self.store.call(self._operation(runners.release, request))

    async def _renew(self):
        """A lost lease is ignored, so that only the store's fence stops the runner."""
        while True:
            await self.world.pause(LEASE_S / 2)
            held = self.logs
            request = pb.RenewRequest(
                runner=self.identity,
                leases=[log.lease() for log in held],
                listed_through=self._started_through,
            )
            for word in (await self.store.call(self._operation(runners.renew, request))).words:
                for log in held:
                    if log.task_id == word.task_id:
                        log.note_inbox(word)
