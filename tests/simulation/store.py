"""The store's real transactions on in-memory SQLite, behind a network that cannot be trusted."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple

from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_client.errors import NoetaError
from noeta_server import packed
from noeta_server.kernel.agent.fold import fold
from noeta_server.store.db import tables
from noeta_server.store.dispatch import abandoned, rerouting
from noeta_server.store.tasks import appends, blocks
from noeta_server.store.tasks.records import pages
from noeta_server.store.txn.batch import Batch, Settings
from noeta_server.store.txn.rows import TaskRow
from noeta_server.store.verify import verification
from tests.simulation.world import suspend

NAMESPACE = "default"
LEASE_S = 3.0
_RETRY_S = 0.5
_COMMIT_S = 0.01
_ASLEEP_OVER_ITEMS = select(tables.tasks.c.id).where(
    tables.tasks.c.status == pb.TASK_STATUS_WAITING,
    tables.tasks.c.inbox_seq > tables.tasks.c.inbox_taken,
    ~blocks.IS_BLOCKED,
)


class _Poll(NamedTuple):
    operation: Callable
    reply: Callable
    until: float
    new: bool = True


class SimulatedStore:
    def __init__(self, world, db, facts):
        self.world, self.db, self.facts = world, db, facts
        self._waiting, self._polls, self._after_commit = [], [], []
        self.snapshots = {}

    async def call(self, operation, wait_s=None):
        """Send `operation(batch)` until a reply comes back. Any copy may still arrive long after that.

        With `wait_s` it is a long poll: `operation(batch, new=)` is tried again until it has a reply.
        """
        reply = await suspend(partial(self._exchange, operation, wait_s))
        if isinstance(reply, NoetaError):
            raise reply
        return reply

    async def append(self, staged):
        staged.add_to((request := packed.AppendRequest()).entries)
        [entry] = pb.AppendRequest.FromString(request.SerializeToString()).entries
        response = await self.call(lambda batch: appends.append(batch, NAMESPACE, [entry]))
        self.facts.appended(entry, response.results[0])
        return response.results[0]

    def on_commit(self, action):
        self._after_commit.append(action)

    def _exchange(self, operation, wait_s, process, resume):
        answered = False

        def receive(reply):
            nonlocal answered
            if not answered:
                answered = True
                resume(reply)

        def reply(value):
            self._carry(process, partial(receive, value))

        def send():
            # A sender that has crashed sends no more, but what it sent is still on its way.
            if not answered and process.running(self.world.now):
                self._carry(process, partial(self._arrive, operation, wait_s, reply))
            if not answered and process.alive:
                self.world.after(_RETRY_S + (wait_s or 0), send)

        send()

    def _carry(self, process, deliver):
        world = self.world
        if world.fault(0.05):
            self.facts.seen["lost message"] += 1
            return
        held_s = max(0, process.stalled_until - world.now)
        world.after(held_s + world.random.uniform(0, 2 * LEASE_S if world.fault(0.04) else 0.03), deliver)
        if world.fault(0.05):
            self.facts.seen["duplicated message"] += 1
            world.after(held_s + world.random.uniform(0, world.random.choice([0.03, 2 * LEASE_S])), deliver)

    def _arrive(self, operation, wait_s, reply):
        if not self._waiting:
            self.world.after(_COMMIT_S, self._commit)
        if wait_s is None:
            self._waiting.append((operation, reply))
        else:
            self._polls.append(_Poll(operation, reply, self.world.now + wait_s))
            self.world.after(wait_s + _COMMIT_S, self._commit)

    def _commit(self):
        """As in the store's writer, whatever is waiting shares a transaction, which then serves the polls."""
        waiting, polls, now = self._waiting, self._polls, self.world.now
        self._waiting, self._polls, self._after_commit = [], [], []
        with self.db.begin() as transaction:
            batch = Batch(self.db, now, Settings(LEASE_S, limited={}), takeovers_paused=False)
            replies = [(reply, _attempt(operation, batch)) for operation, reply in waiting]
            for poll in polls:
                due = poll.new or batch.outbox.readied or poll.until <= now
                answer = _attempt(partial(poll.operation, new=poll.new), batch) if due else None
                if answer is None and poll.until > now:
                    self._polls.append(poll._replace(new=False))
                else:
                    replies.append((poll.reply, answer))
            batch.db.flush()
            if self.world.fault(0.02):
                self.facts.seen["failed commit"] += 1
                transaction.rollback()
                return
            for task in self.db.scalars(_ASLEEP_OVER_ITEMS).all() if batch.outbox.closings else ():
                self.facts.broke("lost_wake_up", f"task {task} waits with unread items")
        for action in self._after_commit:
            action()
        for reply, answer in replies:
            reply(answer)

    async def sweep(self):
        """The janitor's round, in its separate transactions."""
        while True:
            await self.world.pause(2)
            names = self.read(abandoned.due_for_review, self.world.now)
            for task in await self.call(partial(abandoned.review, names=names)) if names else ():
                state = fold(task.id, self.log(task))
                name = task.namespace, task.id
                await self.call(partial(abandoned.end, name=name, state=state, after_seq=task.last_seq))
            if blocked := [task.id for task in self.tasks() if task.blocked_by is not None]:
                await self.call(partial(rerouting.move, namespace=NAMESPACE, ids=blocked))

    def read(self, query, *args):
        with self.db.begin():
            return query(self.db, *args)

    def tasks(self):
        rows = self.read(lambda db: db.execute(select(tables.tasks).order_by(tables.tasks.c.key)).all())
        return [TaskRow(*row) for row in rows]

    def log(self, task):
        return self.read(lambda db: list(pages.read_all(db, task)))

    def verify(self):
        """What `noeta verify` does. Its reads never wait here, so it runs in one go."""
        with suppress(StopIteration):
            self._verify().send(None)

    async def _verify(self):
        async def read(query, *args):
            return self.read(query, *args)

        database = SimpleNamespace(read=read)
        async for progress in verification.verify(database, None, NAMESPACE, pb.VerifyRequest()):
            for problem in progress.problems:
                self.facts.broke(problem.rule, f"task {problem.task_id}: {problem.detail}")


def _attempt(operation, batch):
    try:
        return operation(batch)
    except NoetaError as refusal:
        return refusal
