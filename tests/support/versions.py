"""Playing several versions of the agent "desk" against a Store, on a clock that the test moves."""

from noeta_client import v1 as pb
from tests.support.stores import LEASE, ME, User, Worker, turn_over


class Deploy:
    def __init__(self, store, clock):
        self.store, self.clock, self.user = store, clock, User(store)

    async def up(self, *versions, **info):
        """Start a runner for each version, with that version as its id."""
        runners = [await Worker(self.store, name, version=name, **info).start() for name in versions]
        await self.pass_time(0)
        return runners

    async def pass_time(self, leases, *alive):
        """Move the clock on, with only these runners renewing, and let the janitor catch up."""
        until = round(self.clock.now + leases * LEASE, 3)
        while True:
            self.clock.now = min(until, self.clock.now + 1.5 * LEASE)
            for runner in alive:
                await runner.renew()
            if self.clock.now == until:
                break
        await self.store.janitor.sweep()
        await self.store.janitor.reroute()

    async def task_on(self, runner, ready=True):
        """Create a task that this runner has advanced."""
        task_id = await self.user.create()
        await (await runner.one()).append(turn_over())
        if ready:
            await self.user.post(task_id, external={"name": "go"})
        return task_id

    async def why(self, task_id):
        findings = (await self.store.explain(ME, pb.ExplainRequest(task_id=task_id))).findings
        return " ".join(finding.text for finding in findings)
