"""A simulated runner's workflows, on the real claims, cache, driver and replay. Only the link is made up."""

import traceback
from functools import partial
from types import SimpleNamespace

from noeta_server.programs.workflow.program import WorkflowProgram
from noeta_server.runner.claims import Claims
from noeta_server.runner.log import ClaimedLog
from noeta_server.store.dispatch import runners
from noeta_server.store.tasks.records import pages
from tests.simulation.event_loop import SimulatedLoop
from tests.simulation.store import NAMESPACE


class Workflows:
    def __init__(self, store, clients, identity, process):
        self._world, self._facts = store.world, store.facts
        self._loop = SimulatedLoop(store.world, process, self._on_error)
        # Every second runner that starts has new code.
        hosted = clients.ledger.workflows(version=len(store.facts.runners) // 2)
        self.programs = {each.name: WorkflowProgram(each) for each in hosted}
        with self._loop.running():
            self._claims = Claims(identity, _Link(store, clients, self._loop), None, self.programs, _new_log)
        store.world.closers.append(self.evict)

    @property
    def logs(self):
        return list(self._claims.held.values())

    def start(self, claimed):
        if self._world.fault(0.3):
            self._facts.seen["eviction"] += 1
            self.evict()
        with self._loop.running():
            self._claims.start(claimed)

    def evict(self):
        self._claims._pickup.close()

    def _on_error(self, context):
        trace = traceback.format_exception(context["exception"]) if "exception" in context else []
        self._facts.broke("error", "".join([context["message"], *trace]))


def _new_log(claimed, link, _):
    return ClaimedLog(claimed, link, appender=link)


class _Link:
    def __init__(self, store, clients, loop):
        self._store, self._clients, self._loop = store, clients, loop
        self.now, self.target = loop.time, SimpleNamespace(metadata=())
        self.claims = SimpleNamespace(
            Release=runners.release, PutSnapshot=self._put_snapshot, GetSnapshot=None
        )

    def submit(self, staged):
        self._clients.race_run(staged.task_id)
        return self._loop.wait_for(self._store.append(staged))

    def call(self, operation, request):
        return self._loop.wait_for(self._store.call(partial(operation, namespace=NAMESPACE, request=request)))

    async def events(self, task_id, after, through, fork_id=""):
        def read(batch):
            return list(pages.read_all(batch.db, batch.tasks.get(NAMESPACE, task_id)))

        for recorded in (await self._loop.wait_for(self._store.call(read)))[after:through]:
            yield recorded

    def resend(self, attempt, patience_s):
        return attempt()

    async def _put_snapshot(self, requests, metadata):
        first, *chunks = requests
        self._store.snapshots[first.lease.task_id] = b"".join(each.chunk for each in chunks)

    async def download(self, _, request):
        self._store.facts.seen["snapshot"] += request.task_id in self._store.snapshots
        return self._store.snapshots.get(request.task_id, b"")
