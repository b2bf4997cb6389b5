"""The chaos run passes on the real servers, and each of its checks fails on the damage that it looks for."""

import asyncio
import copy
import sys

import pytest

from benchmarks.servers import postgres_programs
from chaos import evidence, faults, memory
from chaos.checks import CHECKS, totals
from chaos.cluster import Cluster
from chaos.journal import Journal
from chaos.load import AGENTS, Load
from noeta_client import Client
from noeta_client import v1 as pb
from tests.support.tools import ROOT, missing, output_of


async def one_job_of_each_kind(folder):
    with Cluster(folder) as cluster:
        await cluster.open("sqlite", lease=10)
        async with Client(cluster.addresses[0], token=cluster.token) as client:
            journal = Journal(folder / "acknowledged.jsonl")
            load = Load([client], journal, seed=1)
            while not await client.agents():
                await cluster.pause()
            for agent in AGENTS:
                load.start(agent, agent)
            await load.drain(60)
            return await evidence.gather(client, cluster.url, journal, cluster.effects)


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return asyncio.run(one_job_of_each_kind(tmp_path_factory.mktemp("chaos")))


def task(seen, job):
    return next(each for each in seen.tasks.values() if each.title == job)


def log(seen, job):
    return seen.logs[task(seen, job).id]


def effect(seen, name):
    return next(each for each in seen.effects if each["name"] == name)


def repeat(seen, name, **changes):
    seen.effects.append(effect(seen, name) | changes)


def change(seen, job, **fields):
    task(seen, job).MergeFrom(pb.Task(**fields))


def acknowledge(seen, kind, **fields):
    seen.acknowledged.append({"kind": kind, "task": task(seen, "chat").id, **fields})


def take_a_post_twice(seen):
    taken = [each for each in log(seen, "desk") if each.event.HasField("input_taken")]
    log(seen, "desk").append(pb.Recorded(seq=99, event=taken[-1].event))


def take_over_before_a_reply(seen):
    reply = next(each for each in log(seen, "worker") if each.event.HasField("model_replied"))
    epochs = seen.epochs[task(seen, "worker").id]
    epochs[reply.seq - 1 :] = [epoch + 1 for epoch in epochs[reply.seq - 1 :]]


DAMAGE = [
    ("acknowledged writes lost", lambda seen: seen.tasks.pop(task(seen, "worker").id)),
    ("acknowledged writes lost", lambda seen: log(seen, "worker").pop()),
    ("acknowledged writes lost", lambda seen: log(seen, "worker")[2].MergeFrom(pb.Recorded(at=1))),
    ("acknowledged writes lost", lambda seen: acknowledge(seen, "post", seq=9, mark="<lost>")),
    ("acknowledged writes lost", take_a_post_twice),
    ("tasks created twice", lambda seen: seen.tasks.update(twin=task(seen, "lead/left"))),
    ("gaps and other faults in logs", lambda seen: log(seen, "lead/left").pop(2)),
    ("gaps and other faults in logs", lambda seen: seen.problems.append(pb.Problem(rule="row_differs"))),
    ("stale appends", lambda seen: seen.epochs[task(seen, "worker").id].append(0)),
    ("stale appends", take_over_before_a_reply),
    ("unsafe effects repeated", lambda seen: repeat(seen, "desk/refund")),
    ("unsafe effects repeated", lambda seen: repeat(seen, "worker/save", key="another")),
    ("effects that differ from the log", lambda seen: repeat(seen, "pipeline/save")),
    ("effects that differ from the log", lambda seen: seen.effects.remove(effect(seen, "worker/first"))),
    ("effects that differ from the log", lambda seen: seen.effects.remove(effect(seen, "pipeline/charge"))),
    ("tasks stuck", lambda seen: change(seen, "lead", status=pb.TASK_STATUS_WAITING)),
    ("tasks stuck", lambda seen: acknowledge(seen, "unfinished", name="chat")),
    ("wrong endings", lambda seen: change(seen, "worker", answer="finished another")),
    ("wrong endings", lambda seen: change(seen, "worker", status=pb.TASK_STATUS_FAILED, error="llm_error")),
    ("wrong endings", lambda seen: change(seen, "lead/left", status=pb.TASK_STATUS_CANCELLED)),
    ("errors that reached a client", lambda seen: acknowledge(seen, "error", name="chat", error="Internal")),
]


def failing(seen):
    return {name for name, check in CHECKS.items() if list(check(seen))}


# One test, so that the workers of a parallel run do not each start a cluster.
def test_every_check_passes_on_a_clean_run_and_fails_on_its_damage(healthy):
    assert not failing(healthy)
    assert {name for name, _ in DAMAGE} == set(CHECKS)
    for number, (name, damage) in enumerate(DAMAGE):
        seen = copy.deepcopy(healthy)
        damage(seen)
        assert list(CHECKS[name](seen)), f"damage {number} got past {name!r}"

    seen = copy.deepcopy(healthy)
    change(seen, "worker", status=pb.TASK_STATUS_FAILED, error="restart_limit: its runner was lost")
    assert (failing(seen), totals(seen)["tasks failed by restart_limit"]) == (set(), 1)


def test_a_seed_fixes_the_faults():
    def plan(seed):
        return faults.schedule(seed, 100, ["store-0", "runner-0"], gap=1, lease=1)

    assert plan(1) == plan(1) != plan(2)
    assert sum(not fault.frozen_s for lane in plan(1).values() for fault in lane) == 100


def test_memory_may_grow_only_while_a_server_warms_up():
    sizes = {"warming": [60, 100, 101, 100, 101], "leaking": [100, 102, 104, 106, 108]}
    assert memory.growing(sizes) == ["leaking grew from 102.0 to 108.0 MiB"]


@pytest.mark.long
@pytest.mark.parametrize("database", ["postgres", "sqlite"])
def test_the_promises_hold_through_a_few_kills(database):
    if database == "postgres" and not postgres_programs():
        missing("PostgreSQL's initdb is not installed")
    output = output_of(sys.executable, "-m", "chaos", "kill", "--kills=16", f"--db={database}", cwd=ROOT)
    counts = dict(line.rsplit(": ", 1) for line in output.splitlines())
    assert int(counts["runner kills"]) + int(counts["store kills"]) == 16
    assert int(counts["tasks done"]) > 0
    assert ("database crashes" in counts) == (database == "postgres")
