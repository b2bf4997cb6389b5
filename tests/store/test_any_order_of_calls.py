"""Random calls by a client and two runners, checked against a model of one task."""

import asyncio
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_server.store import open_store
from tests.support.servers.empty_databases import ensure_sqlite
from tests.support.stores import LEASE, Clock, User, Worker, replied, turn_over

pytestmark = pytest.mark.long

ACTIONS = (
    "post",
    "claim",
    "claim",
    "step",
    "step",
    "wait",
    "resend",
    "renew",
    "release",
    "restart",
    "expire",
)


class Model:
    def __init__(self, user, workers, clock, task_id):
        self.user, self.workers, self.clock, self.id = user, workers, clock, task_id
        self.log = [pb.Event(task_created={"agent": "desk"})]
        self.posted, self.taken, self.ready = 1, 0, True
        self.holder, self.expired, self.losses = None, False, 0
        # Each runner's newest claim, held or not, and every entry that committed.
        self.claims, self.sent = {}, []

    async def post(self, _):
        self.posted += 1
        assert (await self.user.post(self.id, external={"name": "n"})).inbox_seq == self.posted
        self.ready = self.holder is None

    async def claim(self, who):
        losses = self.losses + bool(self.holder)
        claimed = await self.workers[who].claim()
        # A runner's request for work never takes over its own claim.
        takeover = bool(self.holder) and self.expired and self.holder.worker is not self.workers[who]
        assert len(claimed) == ((self.ready or takeover) and losses < 7)
        if claimed:
            self.holder = self.claims[who] = claimed[0]
            self.ready, self.expired, self.losses = False, False, losses
            assert [item.seq for item in self.holder.unread] == [*range(self.taken + 1, self.posted + 1)]

    async def step(self, who, *intent):
        if (held := self.claims.get(who)) is None:
            return
        entry, taking = held.entry(*intent, results=[replied(str(len(self.log)))]), len(held.unread)
        if held is not self.holder:
            with pytest.raises(errors.ClaimLost):
                await held.send(entry)
            return
        self.sent.append((held, entry, (await held.send(entry)).last_seq))
        self.log += [*entry.results, *entry.intent]
        self.taken, self.losses = self.taken + taking, 0
        if intent:
            self.holder, self.ready = None, self.taken < self.posted

    async def wait(self, who):
        await self.step(who, turn_over())

    async def resend(self, who):
        for held, entry, last_seq in self.sent[who::2]:
            (result,) = await held.worker.send(entry)
            assert (result.last_seq, result.held) == (last_seq, held is self.holder)

    async def renew(self, who):
        if held := self.claims.get(who):
            assert bool((await held.worker.renew(held)).lost) == (held is not self.holder)
            self.expired &= held is not self.holder

    async def release(self, who):
        if held := self.claims.get(who):
            await held.worker.release(held)
            if held is self.holder:
                self.holder, self.ready = None, True

    async def restart(self, who):
        await self.workers[who].start()
        if self.holder and self.holder.worker is self.workers[who]:
            self.holder, self.ready, self.losses = None, True, self.losses + 1

    async def expire(self, _):
        self.clock.now += LEASE
        self.expired = True


async def play(folder, actions):
    clock = Clock()
    async with open_store(ensure_sqlite(Path(folder)), clock=clock, lease_s=LEASE) as store:
        user, workers = User(store), [await Worker(store, name).start() for name in "ab"]
        model = Model(user, workers, clock, await user.create())
        for action, who in actions:
            await getattr(model, action)(who)
        log = await user.log(model.id)
        assert [(each.seq, each.event) for each in log] == list(enumerate(model.log, 1))
        assert (await user.get(model.id)).unread == model.posted - model.taken
        assert (await user.outcome(model.id) is None) == bool(model.ready or model.holder)


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.sampled_from(ACTIONS), st.integers(0, 1)), min_size=30, max_size=60))
def test_no_event_or_wake_up_is_lost_or_doubled(actions):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(play(folder, actions))
