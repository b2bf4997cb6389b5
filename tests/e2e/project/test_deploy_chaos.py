"""A short deploy run passes on real servers, and each of its checks fails on the damage that it looks for."""

import asyncio
import copy
import sys

import pytest

from chaos.cluster import Cluster
from chaos.deploys import VERSIONS
from chaos.deploys.checks import CHECKS, totals
from chaos.deploys.rollout import plan
from chaos.deploys.run import run
from noeta_client import v1 as pb
from tests.support.tools import ROOT, output_of

pytestmark = pytest.mark.long


async def every_version_and_back(folder):
    with Cluster(folder) as cluster:
        await cluster.open_stores("sqlite", lease=2)
        _, seen = await run(cluster, [*VERSIONS, VERSIONS[0]], seed=1, rate=20, heal_s=60)
        assert cluster.exits == []
        return seen


@pytest.fixture(scope="module")
def healthy(tmp_path_factory):
    return asyncio.run(every_version_and_back(tmp_path_factory.mktemp("deploys")))


def deploy_with_blocks(seen):
    return next(each for each in seen.acknowledged if each["kind"] == "deploy" and each["blocked"])


def miss_a_block(seen):
    deploy = deploy_with_blocks(seen)
    deploy["verdicts"][deploy["blocked"][0]] = "unaffected"


def some_task(seen):
    return next(task for task in seen.tasks.values() if not task.unknown_outcomes)


def skip_an_effect(seen):
    seen.effects.remove(next(each for each in seen.effects if each["task"] == some_task(seen).id))


DAMAGE = {
    "acknowledged writes lost": lambda seen: setattr(some_task(seen), "title", "another job"),
    "gaps and other faults in logs": lambda seen: seen.logs[some_task(seen).id].pop(2),
    "unsafe effects repeated": lambda seen: seen.effects.append(seen.effects[0]),
    "effects skipped": skip_an_effect,
    "tasks failed": lambda seen: setattr(some_task(seen), "status", pb.TASK_STATUS_FAILED),
    "tasks stuck": lambda seen: setattr(some_task(seen), "status", pb.TASK_STATUS_WAITING),
    "deploys that left tasks with no runner": lambda seen: seen.acknowledged.append(
        {"kind": "unsettled", "version": "raises", "seconds": 20}
    ),
    "blocks that were not foretold": miss_a_block,
    "foretold blocks that did not come": lambda seen: deploy_with_blocks(seen)["blocked"].pop(),
    "wrong exit codes": lambda seen: deploy_with_blocks(seen).update(exit_code=0),
    "errors that reached a client": lambda seen: seen.acknowledged.append(
        {"kind": "error", "name": "desk-1", "error": "Unavailable()"}
    ),
}


@pytest.mark.parametrize("name", CHECKS)
def test_a_check_passes_on_a_real_run_and_fails_on_damage(healthy, name):
    assert list(CHECKS[name](healthy)) == []
    DAMAGE[name](damaged := copy.deepcopy(healthy))
    assert list(CHECKS[name](damaged)) != []


def test_the_run_both_blocks_and_frees_tasks(healthy):
    counts = totals(healthy)
    assert counts["verdicts of blocks"] > 0 < counts["verdicts of freed"]
    assert counts["tasks done"] == counts["tasks"]


def test_a_seed_fixes_the_deploys():
    assert plan(1, 50) == plan(1, 50) != plan(2, 50)
    assert set(plan(1, 50)) == set(VERSIONS)


def test_the_command_prints_a_table():
    table = output_of(
        sys.executable,
        "-m",
        "chaos",
        "deploys",
        "--deploys=1",
        "--lease=2",
        "--db=sqlite",
        "--table",
        cwd=ROOT,
    )
    assert "| Deploys | 1 |" in table
    assert "| Check: blocks that were not foretold | 0 |" in table
