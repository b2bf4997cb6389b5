"""Runners that register, claim and renew, and that crash, freeze and drain."""

import itertools
from functools import partial

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost
from noeta_server.store import claims, runners
from tests.simulation.agent import AGENT, AgentRun
from tests.simulation.store import LEASE_S, NAMESPACE
from tests.simulation.world import Process

_CONCURRENCY = 4


async def machine(store, clients, name):
    """Keeps one runner going, and does it harm while faults last."""
    world, seen = store.world, store.facts.seen
    for incarnation in itertools.count(1):
        runner = Runner(store, clients, pb.RunnerIdentity(id=name, incarnation=incarnation))
        world.spawn(runner.serve(), runner.process)
        while runner.process.alive:
            await world.pause(8)
            if not world.faulty:
                return
            harm = world.random.choice(["crash", "freeze", "drain"])
            seen[harm] += 1
            if harm == "crash":
                runner.process.alive = False
            elif harm == "freeze":
                runner.process.frozen_until = world.now + world.random.uniform(0.5, 2.5) * LEASE_S
            else:
                for run in runner.runs:
                    run.log.draining = True
        await world.pause(1.5 * LEASE_S)


class Runner:
    def __init__(self, store, clients, identity):
        self.store, self.world, self.clients, self.identity = store, store.world, clients, identity
        self.process, self.runs = Process(), []

    async def _call(self, operation, request, **more):
        return await self.store.call(partial(operation, namespace=NAMESPACE, request=request, **more))

    async def serve(self):
        agents = [pb.AgentInfo(name=AGENT)]
        await self._call(
            runners.register, pb.RegisterRequest(runner=self.identity, agents=agents, queues=["default"])
        )
        self.world.spawn(self._renew(), self.process)
        for number in itertools.count(1):
            await self.world.pause(1)
            if room := _CONCURRENCY - len(self.runs):
                request = pb.ClaimRequest(runner=self.identity, number=number, max_tasks=room)
                response = await self._call(claims.claim, request, new=True)
                for claimed in response.tasks if response else ():
                    self.store.facts.claims.append(claimed)
                    self.runs.append(AgentRun(self.store, self.clients, claimed))
                    self.world.spawn(self._work(self.runs[-1]), self.process)

    async def _work(self, run):
        try:
            await run.drive()
            if run.log.held:
                await self._call(
                    runners.release, pb.ReleaseRequest(runner=self.identity, leases=[run.log.lease()])
                )
        except ClaimLost:
            self.store.facts.seen["fenced out"] += 1
        finally:
            self.runs.remove(run)

    async def _renew(self):
        """A lost lease is ignored, so that only the store's fence stops the runner."""
        while True:
            await self.world.pause(LEASE_S / 2)
            if held := [run.log for run in self.runs]:
                request = pb.RenewRequest(runner=self.identity, leases=[log.lease() for log in held])
                for word in (await self._call(runners.renew, request)).words:
                    for log in held:
                        if log.task_id == word.task_id:
                            log.hear(word)
