"""The simulation is worth only what it can catch, so each of these breaks the product on purpose."""

from copy import deepcopy
from functools import wraps
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from noeta_client import v1 as pb
from noeta_server.kernel.agent import calls
from noeta_server.kernel.task import snapshot
from noeta_server.kernel.workflow.state import Mark
from noeta_server.programs.workflow import edits, steps
from noeta_server.programs.workflow.replay import Replay
from noeta_server.runner.leases import identity
from noeta_server.store.dispatch import lanes, runners
from noeta_server.store.tasks import appends, applying
from noeta_server.store.tasks.delivery import inbox
from noeta_server.store.tasks.placement import lifecycle
from noeta_server.store.txn.write_buffer import WriteBuffer
from tests.simulation.run import simulate

_LONG = pytest.mark.long


def no_epoch_check(append, batch, namespace, entries):
    (entry,) = deepcopy(entries)
    task = batch.tasks.get(namespace, entry.task_id)
    if entry.epoch != task.epoch and entry.after_seq == task.last_seq:
        entry.epoch, entry.number = task.epoch, task.entry + 1
    return append(batch, namespace, [entry])


def no_repeat_or_seq_check(append, batch, namespace, entries):
    (entry,) = deepcopy(entries)
    task = batch.tasks.get(namespace, entry.task_id)
    if entry.epoch == task.epoch and entry.number == task.entry:
        entry.after_seq, task.entry = task.last_seq, task.entry - 1
    return append(batch, namespace, [entry])


def hand_back_ignores_the_inbox(wait, *args):
    with patch.object(lifecycle, "wake"):
        wait(*args)


def unsafe_tools_restart(refusal, state, call, verdict):
    return refusal(state, call, replace(verdict, retry_safe=True))


def never_withheld_for(reason):
    def bug(why_withheld, *args):
        result = why_withheld(*args)
        return None if result and result.withheld == reason else result

    return bug


def keys_are_forgotten(key_for, body, given):
    return key_for(body, "")


def parents_are_not_told(*_):
    pass


def refusals_are_read_before_they_are_written(flushed_for, buffer, footprint):
    return flushed_for(buffer, footprint._replace(tables=footprint.tables - {"refusals"}))


def a_poll_takes_over_its_own_claims(terms_for, namespace, registration):
    request = pb.RegisterRequest.FromString(registration)
    request.runner.id = "another"
    return terms_for(namespace, request.SerializeToString())


def an_old_list_is_taken_as_current(renew, batch, namespace, request):
    return renew(batch, namespace, pb.RenewRequest(runner=request.runner, leases=request.leases))


def the_identity_comes_with_the_image(_):
    return pb.RunnerIdentity(id="baked", incarnation=1)


def a_copied_slot_is_believed(_, slot):
    return slot._path.read_text().partition(" ")[2]


def unsafe_steps_restart(why_not_restart, progress, retry_safe):
    return why_not_restart(progress, True)


def conflicts_are_not_looked_for(*_):
    pass


async def tasks_are_not_compared(*_):
    pass


def results_come_in_the_order_of_the_calls(init, replay, workflow, state, deps):
    results = [place for place, (mark, _) in enumerate(state.timeline) if mark is Mark.FINISHED]
    for place, number in zip(results, sorted(state.timeline[place][1] for place in results), strict=True):
        state.timeline[place], state.call(number).finished_at = (Mark.FINISHED, number), place
    init(replay, workflow, state, deps)


def snapshots_lose_signals(dump, state):
    return dump(replace(state, signals={}))


def planted(rule, *where_and_what, marks=()):
    return pytest.param(rule, *where_and_what, id=rule, marks=marks)


@pytest.mark.parametrize(
    ("rule", "module", "name", "bug"),
    [
        planted("stale_write", appends, "append", no_epoch_check),
        planted("append_misplaced", appends, "append", no_repeat_or_seq_check),
        planted("second_result", appends, "append", no_repeat_or_seq_check, marks=_LONG),
        planted("lost_wake_up", lifecycle, "wait", hand_back_ignores_the_inbox),
        planted("unsafe_effect_twice", calls, "refusal_of", unsafe_tools_restart),
        planted("done_over_unread", appends, "_withheld_by_inbox", never_withheld_for(pb.WITHHELD_UNREAD)),
        planted(
            "intent_after_cancel",
            appends,
            "_withheld_by_inbox",
            never_withheld_for(pb.WITHHELD_CANCEL),
            marks=_LONG,
        ),
        planted(
            "offered_after_hand_back", WriteBuffer, "flushed_for", refusals_are_read_before_they_are_written
        ),
        planted("live_claim_ended_by_claim", lanes, "terms_for", a_poll_takes_over_its_own_claims),
        planted("live_claim_ended_by_renew", runners, "renew", an_old_list_is_taken_as_current, marks=_LONG),
        planted("one_claim_for_two_runners", identity, "new_identity", the_identity_comes_with_the_image),
        planted("live_claim_ended_by_register", identity.Slot, "dead_runner", a_copied_slot_is_believed),
        planted("post_twice", inbox, "key_for", keys_are_forgotten, marks=_LONG),
        planted("never_finished", applying, "tell_parent", parents_are_not_told, marks=_LONG),
    ],
)
def test_a_planted_bug_breaks_its_rule(monkeypatch, rule, module, name, bug):
    _expect_a_seed_to_break(monkeypatch, rule, module, name, bug, workflows=0)


@pytest.mark.parametrize(
    ("rule", "module", "name", "bug"),
    [
        planted("step_restarted", steps, "why_not_restart", unsafe_steps_restart),
        planted("step_twice", edits, "_check_steps", conflicts_are_not_looked_for, marks=_LONG),
        planted("task_twice", edits, "_reconcile_wave", tasks_are_not_compared, marks=_LONG),
        planted("replay_differs", Replay, "__init__", results_come_in_the_order_of_the_calls, marks=_LONG),
        planted("snapshot_differs", snapshot, "dump", snapshots_lose_signals, marks=_LONG),
    ],
)
def test_a_planted_bug_in_workflows_breaks_its_rule(monkeypatch, rule, module, name, bug):
    _expect_a_seed_to_break(monkeypatch, rule, module, name, bug, conversations=0)


def _expect_a_seed_to_break(monkeypatch, rule, module, name, bug, **sizes):
    real = getattr(module, name)
    monkeypatch.setattr(module, name, wraps(real)(lambda *args, **kwargs: bug(real, *args, **kwargs)))
    for seed in range(40):
        run = simulate(seed, **sizes)
        if rule in run.facts.broken:
            assert f"FIRST={seed} " in run.report()
            return
    pytest.fail(f"No seed broke {rule}")
