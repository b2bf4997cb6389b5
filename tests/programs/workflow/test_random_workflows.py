"""Random workflows on a real runner and store. tests/simulation runs far more of them, with more faults."""

import asyncio
from collections import Counter
from contextlib import suppress
from random import Random

import pytest

from noeta_client import v1 as pb
from noeta_client.contract.text import to_json
from noeta_client.errors import AlreadyAnswered, InvalidRequest, NotBlocked, RequestClosed, TaskEnded
from tests.support.data import problems
from tests.support.random_workflows import CHANGES, FLOW, SIGNALS, Ledger, Plan

_KILLS = 8


async def tend(client, random, task):
    """Do what the run might be waiting for, or now and then cancel it."""
    with suppress(AlreadyAnswered, InvalidRequest, NotBlocked, RequestClosed, TaskEnded):
        if task.blocked.cause == pb.BLOCK_CAUSE_REPLAY_ERROR or random.random() < 0.005:
            await client.cancel(task.id)
        elif task.blocked.cause:
            await client.resume(task.id, reuse=task.blocked.cause == pb.BLOCK_CAUSE_REPLAY_CONFLICT)
        elif task.status == pb.TASK_STATUS_WAITING:
            await client.signal(task.id, random.choice(SIGNALS), random.random())
        for request in await client.pending(task.id):
            await client.answer(task.id, request.request_id, random.choice(["allow", "deny"]))


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.long) for seed in range(1, 4))])
async def test_random_workflows_survive_kills_and_deploys(client, deploy, seed):
    random, broken = Random(seed), {}
    ledger = Ledger(random, 0.005, broken.setdefault, Counter())
    await deploy(*ledger.workflows(version=0))
    for changes in ["nothing", *CHANGES] * 2:
        await client.create(FLOW, to_json(Plan(random.randrange(10**9), changes)))
    kills = 0
    while unfinished := await client.tasks(agent=FLOW, statuses=["ready", "running", "waiting"]):
        await asyncio.gather(*(tend(client, random, task) for task in unfinished))
        if kills < _KILLS:
            await deploy(*ledger.workflows(version=(kills := kills + 1)))
    for task in await client.tasks(agent=FLOW):
        ledger.check(task.id, [recorded.event for recorded in await client.events(task.id)])
    assert kills and broken == {} and await problems(client) == []
