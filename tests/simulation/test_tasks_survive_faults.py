import os
import subprocess
import sys
from collections import Counter

import pytest

from tests.simulation.run import simulate
from tests.support.random_workflows import KINDS
from tests.support.tools import ROOT

_FAULTS = {
    "crash",
    "freeze",
    "drain",
    "stall",
    "copy",
    "hand-back",
    "lost message",
    "duplicated message",
    "failed commit",
}
_HARD_CASES = {"fenced out", "unknown outcome", "expired approval", "WITHHELD_CANCEL", "WITHHELD_UNREAD"}
_WORK = {"read", "write", "gated", "delegate", "background", "answer", "timer", "child_ended", "cancel"}
_WORKFLOW_CASES = {"eviction", "retry", "cancelled run", "continued", "invalidated", "blocked", "resume"}


@pytest.mark.parametrize(
    "seeds",
    [range(20), *(pytest.param(range(n, n + 50), marks=pytest.mark.long) for n in range(20, 170, 50))],
    ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}",
)
def test_every_promise_holds_under_faults(seeds):
    seen = Counter()
    for seed in seeds:
        # Workflows take most of a seed's time, so only one seed in ten has them.
        run = simulate(seed, workflows=0 if seed % 10 else 2)
        assert not run.facts.broken, run.report()
        seen += run.facts.seen
    assert not (_FAULTS | _HARD_CASES | _WORK) - set(seen)


@pytest.mark.parametrize(
    "seeds",
    [range(4), pytest.param(range(4, 44), marks=pytest.mark.long)],
    ids=lambda seeds: f"{seeds[0]}-{seeds[-1]}",
)
def test_random_workflows_repeat_no_effect_and_replay_alike(seeds):
    seen = Counter()
    for seed in seeds:
        run = simulate(seed, conversations=0)
        assert not run.facts.broken, run.report()
        seen += run.facts.seen
    # A few seeds are too few to meet every rare case.
    assert not (KINDS | _WORKFLOW_CASES if len(seeds) > 10 else {"race", "eviction", "crash"}) - set(seen)


def test_a_seed_always_gives_the_same_history():
    first, again, other = simulate(1), simulate(1), simulate(2)
    assert (first.logs, first.facts.effects) == (again.logs, again.facts.effects)
    assert first.logs != other.logs


@pytest.mark.long
def test_another_process_gives_the_same_history():
    program = "from tests.simulation.run import simulate; print(simulate(1).logs)"
    for hash_seed in "1", "2":
        env = os.environ | {"PYTHONHASHSEED": hash_seed}
        printed = subprocess.check_output([sys.executable, "-c", program], env=env, cwd=ROOT, text=True)
        assert printed == f"{simulate(1).logs}\n"
