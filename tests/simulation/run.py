"""One seed's run: faults, then calm, then the checks. `python -m tests.simulation.run --help` runs many."""

import argparse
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

_RUNNERS, _CONVERSATIONS = 3, 8
_PATIENCE_S = 300


class Run(NamedTuple):
    seed: int
    facts: Facts
    # Each task's recorded events, with their times.
    logs: dict

    def report(self):
        lines = [f"  {rule}: {detail}" for rule, detail in self.facts.broken.items()]
        return "\n".join([f"Seed {self.seed} failed: make simulate FIRST={self.seed} SEEDS=1", *lines])


def simulate(seed):
    run = Run(seed, Facts(), {})
    with TemporaryDirectory() as homes, scratch_database() as db, closing(World(seed)) as world:
        store = SimulatedStore(world, db, run.facts)
        with _noting_errors(run.facts):
            _play(world, store, Path(homes))
        with _noting_errors(run.facts):
            store.verify()
            for task in store.tasks():
                run.logs[task.id] = store.log(task)
                run.facts.check(task, [recorded.event for recorded in run.logs[task.id]])
    return run


@contextmanager
def _noting_errors(facts):
    """The checks still run after an error, since they often name its cause."""
    try:
        yield
    except Exception:
        facts.broke("error", traceback.format_exc())


def _play(world, store, homes):
    clients = Clients(store)
    for number in range(world.random.randint(1, _RUNNERS)):
        # The first can always run every task, or one that all had handed back would never finish.
        world.spawn(machine(store, clients, homes / str(number), may_be_old=number > 0))
    for _ in range(_CONVERSATIONS):
        world.spawn(clients.converse())
    world.spawn(clients.approve())
    world.spawn(store.sweep())
    world.run_for(FAULTS_S)
    # Rows are checked in the middle of their work too, since an ending resets most of a row.
    if world.chance(0.25):
        store.verify()
    # The last delayed message has arrived after this.
    world.run_for(2 * LEASE_S)
    _settle(world, store, _at_rest)
    for task in store.tasks():
        if not task.ended:
            world.spawn(clients.post(task.id, cancel=pb.Cancel()))
    _settle(world, store, lambda task: task.ended)


def _at_rest(task):
    idle = task.waiting_on == pb.WAIT_ON_INPUT and not (task.one_shot or task.unread or task.wake_at)
    return task.ended or idle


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
    args = parser.parse_args()
    if args.seeds < 1:
        parser.error("--seeds must be at least 1")
    tasks = events = 0
    for seed in range(args.first, args.first + args.seeds):
        run = simulate(seed)
        if run.facts.broken:
            sys.exit(run.report())
        tasks, events = tasks + len(run.logs), events + sum(map(len, run.logs.values()))
    print(f"Seeds {args.first} to {seed} passed: {tasks:,} tasks, {events:,} events")


if __name__ == "__main__":
    main()
