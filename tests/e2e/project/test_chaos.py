"""The chaos run passes on the real servers, and each of its checks fails on the damage that it looks for."""

import asyncio
import copy
import sys

import pytest

from chaos import evidence, failovers, faults, memory, unknowns
from chaos.checks import CHECKS, totals
from chaos.cluster import Cluster
from chaos.journal import Journal
from chaos.load import AGENTS, Load
from noeta_client import Client
from noeta_client import v1 as pb
from noeta_server.kernel.task.events import outcome_unknown
from tests.support.servers.launching import postgres_programs
from tests.support.stores import blocked
from tests.support.tools import ROOT, missing, output_of

AT_THE_LIMIT = blocked(pb.BLOCK_CAUSE_RESTART_LIMIT)


async def one_job_of_each_kind(folder):
    with Cluster(folder) as cluster:
        await cluster.open_stores("sqlite", lease=10)
        await cluster.open_runners()
        async with Client(cluster.addresses[0], token=cluster.token) as client:
            journal = Journal(folder / "acknowledged.jsonl")
            load = Load([client], journal, seed=1)
            while not await client.agents():
                await cluster.pause()
            for agent in (*AGENTS, "quitter", "laggard"):
                load.start(agent, agent)
            await load.drain(60)
            return await evidence.gather(client, cluster, journal)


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


def first(seen, job, kind):
    return next(each for each in log(seen, job) if each.event.HasField(kind))


def give_up_on_a_call(seen):
    finished = first(seen, "worker", "tool_finished").event
    finished.CopyFrom(outcome_unknown(finished.tool_finished.result.call_id, "its runner stopped"))


def time_out_early(seen):
    first(seen, "laggard", "tool_finished").at = first(seen, "laggard", "tool_started").at + 0.5


def forget_the_cancel(seen):
    for each in log(seen, "quitter"):
        if any(item.body.HasField("cancel") for item in each.event.input_taken.items):
            each.event.input_taken.ClearField("items")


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
    ("outcomes unknown without cause", give_up_on_a_call),
    ("outcomes unknown without cause", time_out_early),
    ("outcomes unknown without cause", forget_the_cancel),
    ("outcomes unknown without cause", lambda seen: change(seen, "desk", unknown_outcomes=1)),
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
    excuses = sorted(verdict for _, verdict in unknowns.verdicts(healthy))
    assert excuses == [unknowns.TIMED_OUT, unknowns.CANCELLED]
    assert {name for name, _ in DAMAGE} == set(CHECKS)
    for number, (name, damage) in enumerate(DAMAGE):
        seen = copy.deepcopy(healthy)
        damage(seen)
        assert list(CHECKS[name](seen)), f"damage {number} got past {name!r}"

    seen = copy.deepcopy(healthy)
    change(seen, "worker", status=pb.TASK_STATUS_WAITING)
    log(seen, "worker")[-1].event.CopyFrom(AT_THE_LIMIT)
    assert "tasks stuck" in failing(seen) and totals(seen)["blocks at the restart limit"] == 1


def killed(process, at):
    return {"kind": "killed", "process": process, "at": at, "until": at}


def away(process, at, until):
    return {"kind": "away", "process": process, "at": at, "until": until}


def lost_call(
    harms, *, taker="b", taken_at=112, claims=1, step=False, ran=True, at_limit=False, granted=None
):
    """Runner "a" starts a call at 100 under a 10 s lease, and `taker` later records it as unknown."""
    if step:
        records = [{"step_started": {"name": "pay"}}, {"step_finished": {"unknown": True}}]
        events = [pb.Event(extension_recorded={"workflow": record}) for record in records]
    else:
        use = pb.ToolUse(id="1", name="charge", input_json='{"name": "job/pay"}')
        events = [pb.Event(tool_started={"call": use}), outcome_unknown("1", "its runner stopped")]
    sightings = [{"kind": "holds", "process": "a", "at": 99.9}]
    if ran:
        sightings.append({"kind": "runs", "process": "a", "at": 100.1, "name": "job/pay"})
    if taker:
        sightings.append({"kind": "holds", "process": taker, "at": taken_at - 0.1})
    later = [AT_THE_LIMIT] * at_limit + events[1:]
    recorded = [pb.Recorded(seq=1, at=100, event=events[0])]
    recorded += [pb.Recorded(seq=seq, at=taken_at, event=event) for seq, event in enumerate(later, 2)]
    return evidence.Evidence(
        acknowledged=[],
        effects=[],
        sightings=[{"task": "t", **each} for each in sightings],
        harms=harms,
        grants={("t", 2): granted} if granted else {},
        lease=10,
        tasks={"t": pb.Task(title="job", unknown_outcomes=1, status=pb.TASK_STATUS_RUNNING)},
        logs={"t": recorded},
        epochs={"t": [1, *[1 + claims] * len(later)]},
        unread=[],
        problems=[],
    )


@pytest.mark.parametrize("step", [False, True], ids=["tool", "step"])
@pytest.mark.parametrize(
    ("harms", "story", "verdict"),
    [
        ([killed("a", 101)], {}, unknowns.KILLED),
        ([killed("a", 100.05)], {"ran": False}, unknowns.KILLED),
        ([away("a", 101, 116)], {}, unknowns.FENCED),
        ([away("a", 101, 105), away("a", 106, 111)], {}, unknowns.FENCED),
        ([away("a", 101, 116)], {"taker": None, "at_limit": True}, unknowns.FENCED),
        ([away("a", 101, 111), killed("b", 110)], {"taker": "a", "claims": 2}, unknowns.FENCED),
        ([], {}, "a was alive"),
        ([killed("b", 101)], {}, "a was alive"),
        ([killed("a", 113)], {}, "a was alive"),
        ([away("b", 101, 116)], {}, "a was alive"),
        ([away("a", 101, 105)], {}, "a was alive"),
        ([away("a", 80, 95)], {}, "a was alive"),
        ([away("a", 110, 130)], {}, "a was alive"),
        ([away("a", 100, 103), away("a", 108, 111)], {}, "a was alive"),
        ([away("a", 101, 111)], {"taker": "a"}, "no other runner took"),
        ([away("a", 101, 111)], {"taker": "a", "claims": 2}, "no other runner took"),
        ([away("a", 101, 111), away("b", 101, 111)], {"taker": "a"}, "no other runner took"),
        ([away("a", 101, 111)], {"taken_at": 130}, "back for over a lease"),
        ([away("a", 101, 111)], {"taken_at": 130, "granted": 125}, "back for over a lease"),
        ([away("a", 101, 111)], {"taken_at": 130, "granted": 110}, unknowns.FENCED),
        ([killed("a", 113)], {"taker": "a", "claims": 0}, "gave up"),
    ],
)
def test_only_a_death_or_a_real_takeover_excuses_a_lost_result(harms, story, verdict, step):
    seen = lost_call(harms, step=step, **story)
    ((_, found),) = unknowns.verdicts(seen)
    assert verdict in found
    assert bool(list(CHECKS["outcomes unknown without cause"](seen))) == (verdict not in unknowns.EXCUSES)


def test_a_seed_fixes_the_faults():
    def plan(seed):
        return faults.schedule(seed, 100, ["store-0", "runner-0"], gap=1, lease=1)

    assert plan(1) == plan(1) != plan(2)
    assert sum(not fault.frozen_s for lane in plan(1).values() for fault in lane) == 100


def test_memory_may_grow_only_while_a_server_warms_up():
    sizes = {"warming": [60, 100, 101, 100, 101], "leaking": [100, 102, 104, 106, 108]}
    assert memory.growing(sizes) == ["leaking grew from 102.0 to 108.0 MiB"]


def test_a_takeover_in_the_middle_of_a_turn_is_a_lost_claim(healthy):
    assert not list(failovers.lost_claims(healthy))
    seen = copy.deepcopy(healthy)
    seen.epochs[task(seen, "worker").id][-1] += 1
    assert len(list(failovers.lost_claims(seen))) == 1


def counts_of(*arguments):
    output = output_of(sys.executable, "-m", "chaos", *arguments, cwd=ROOT)
    return dict(line.rsplit(": ", 1) for line in output.splitlines())


@pytest.mark.long
@pytest.mark.parametrize("database", ["postgres", "sqlite"])
def test_the_promises_hold_through_a_few_kills(database):
    if database == "postgres" and not postgres_programs():
        missing("PostgreSQL's initdb is not installed")
    # A busy machine can starve a healthy runner for all of the command's own one-second lease.
    counts = counts_of("kill", "--kills=16", "--lease=4", f"--db={database}")
    assert int(counts["runner kills"]) + int(counts["store kills"]) == 16
    assert int(counts["tasks done"]) > 0
    assert ("database crashes" in counts) == (database == "postgres")


@pytest.mark.long
def test_busy_runners_lose_no_result_to_a_stall():
    counts = counts_of("loaded", "--jobs=100", "--faults", "stall-all", "--repeat=1", "--db=sqlite")
    assert counts["rounds with the fault stall-all"] == "1"
    assert int(counts["most jobs open at a fault"]) > 50
    assert int(counts["tasks done"]) >= 90


@pytest.mark.long
def test_no_acknowledged_write_is_lost_in_a_failover():
    counts = counts_of("failover", "--faults", "cut-off") if postgres_programs() else missing("No PostgreSQL")
    assert counts["failovers after a cut-off"] == "1"
    assert int(counts["tasks done"]) > 0 and int(counts["probe writes acknowledged"]) > 0
