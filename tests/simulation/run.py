"""One seed's run: faults, then calm, then the checks. `python -m tests.simulation.run --help` runs many."""

import argparse
import random
import sys
import traceback
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from noeta_client import v1 as pb
from noeta_server.store.db.scratch import scratch_database
from tests.simulation.clients import Clients
from tests.simulation.facts import Facts
from tests.simulation.runners import machine
from tests.simulation.store import LEASE_S, SimulatedStore
from tests.simulation.world import FAULTS_S, World
from tests.support.random_workflows import FLOW

_RUNNERS, _CONVERSATIONS, _WORKFLOWS = 3, 8, 4
_PATIENCE_S = 300


class Run(NamedTuple):
    seed: int
    conversations: int
    workflows: int
    facts: Facts
    # Each task's recorded events, with their times.
    logs: dict

    def report(self):
        lines = [f"  {rule}: {detail}" for rule, detail in self.facts.broken.items()]
        sizes = f"--conversations {self.conversations} --workflows {self.workflows}"
        return "\n".join(
            [f"Seed {self.seed} failed: make simulate FIRST={self.seed} SEEDS=1 ARGS='{sizes}'", *lines]
        )


def simulate(seed, conversations=_CONVERSATIONS, workflows=_WORKFLOWS):
    run = Run(seed, conversations, workflows, Facts(), {})
    # The runner draws a retry's jitter and `ctx.random` from the shared generator.
    random.seed(seed)
    with TemporaryDirectory() as homes, scratch_database() as db, closing(World(seed)) as world:
        store = SimulatedStore(world, db, run.facts)
        clients = Clients(store)
        for play in [clients.converse] * conversations + [clients.run_workflow] * workflows:
            world.spawn(play())
        with _noting_errors(run.facts):
            _play(world, store, clients, Path(homes))
        with _noting_errors(run.facts):
            store.verify()
            for task in store.tasks():
                run.logs[task.id] = store.log(task)
                run.facts.check(task, log := [recorded.event for recorded in run.logs[task.id]])
                if task.agent == FLOW:
                    clients.ledger.check(task.id, log)
    return run


@contextmanager
def _noting_errors(facts):
    """The checks still run after an error, since they often name its cause."""
    try:
        yield
    except Exception:
        facts.broke("error", traceback.format_exc())


def _play(world, store, clients, homes):
    for number in range(world.random.randint(1, _RUNNERS)):
        # The first can always run every task, or one that all had handed back would never finish.
        world.spawn(machine(store, clients, homes / str(number), may_be_old=number > 0))
    world.spawn(clients.tend_runs())
    world.spawn(clients.approve())
    world.spawn(store.sweep())
    world.run_for(FAULTS_S)
    # Rows are checked in the middle of their work too, since an ending resets most of a row.
    if world.chance(0.25):
        store.verify()
    # The last delayed message has arrived after this.
    world.run_for(2 * LEASE_S)
    _settle(world, store, lambda task: _at_rest(store, task))
    for task in store.tasks():
        if not task.ended:
            world.spawn(clients.post(task.id, cancel=pb.Cancel()))
    _settle(world, store, lambda task: task.ended)


def _at_rest(store, task):
    idle = task.waiting_on == pb.WAIT_ON_INPUT and not (task.one_shot or task.unread or task.wake_at)
    # Edited code may raise on every replay. The ledger checks that no other run is ever blocked.
    return task.ended or idle or (task.blocked and _raised_since_resumed(store.log(task)))


def _raised_since_resumed(log):
    """If its arguments change on every replay, other versions meet a conflict before they get that far."""
    for recorded in reversed(log):
        if recorded.event.waiting.blocked.cause == pb.BLOCK_CAUSE_REPLAY_ERROR:
            return True
        if any(item.body.HasField("resume") for item in recorded.event.input_taken.items):
            return False
    return False


def _settle(world, store, finished):
    deadline = world.now + _PATIENCE_S
    while stuck := [task for task in store.tasks() if not finished(task)]:
        if world.now > deadline:
            store.facts.broke("never_finished", str(stuck[0]))
            return
        world.run_for(2)


def main():
    parser = argparse.ArgumentParser(description="Simulate runners, clients and a store under faults.")
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--conversations", type=int, default=_CONVERSATIONS, help="how many for each seed")
    parser.add_argument("--workflows", type=int, default=_WORKFLOWS, help="how many runs for each seed")
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    tasks = events = 0
    for seed in range(args.first, args.first + args.seeds):
        run = simulate(seed, args.conversations, args.workflows)
        if run.facts.broken:
            sys.exit(run.report())
        tasks, events = tasks + len(run.logs), events + sum(map(len, run.logs.values()))
    print(f"Seeds {args.first} to {seed} passed: {tasks:,} tasks, {events:,} events")


if __name__ == "__main__":
    main()
