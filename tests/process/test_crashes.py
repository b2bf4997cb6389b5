"""Real processes are killed, frozen and drained while a journal outside them counts what ran."""

import shutil
import signal
from collections import Counter

import pytest

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json
from tests.support.servers.processes import assert_all_exit

pytestmark = pytest.mark.long

TASKS = 50
# Short enough to wait out, and long enough that a busy machine does not cost a live runner its lease.
LEASE_S = 3
ONE_SHOT = {"one_shot": True}


def events_of(client, task, kind):
    return [getattr(r.event, kind) for r in client.events(task) if r.event.HasField(kind)]


def outcomes_of_calls(client, task):
    return [from_json(e.meta_json, {}).get("outcome") for e in events_of(client, task, "tool_finished")]


def test_fifty_tasks_finish_after_the_runner_and_then_the_store_are_killed(cluster, journal, app):
    store, runner, client = cluster.store(), cluster.runner(app), cluster.client()
    # Half will die in a call that may run again, and half in one that may not.
    journal.hold("ship")
    shipping = [client.create("shop", "go", config=ONE_SHOT) for _ in range(TASKS // 2)]
    journal.wait_for("ship", len(shipping))
    journal.hold("ship", "pay")
    paying = [client.create("shop", "go", config=ONE_SHOT) for _ in range(TASKS // 2)]
    journal.wait_for("pay", TASKS)

    runner.kill()
    journal.hold("model1", "model2")
    cluster.runner(app)
    journal.wait_for("model1", TASKS)
    journal.wait_for("model2", len(shipping))

    # Every task now gets a reply that it has nowhere to record.
    store.kill()
    journal.release()
    cluster.store()

    tasks = shipping + paying
    assert [client.wait(task).answer for task in tasks] == ["sold"] * TASKS
    for step in ("model0", "model1", "model2"):
        assert sorted(journal.of(step)) == sorted(tasks)
    assert list(Counter(journal.of("pay")).values()) == [1] * TASKS
    # A repeat has the idempotency key of its first run.
    assert sorted(Counter(journal.of("ship")).values()) == [1] * len(paying) + [2] * len(shipping)
    assert all(outcomes_of_calls(client, task) == ["unknown", None] for task in paying)
    assert all(outcomes_of_calls(client, task) == [None, None] for task in shipping)
    for task in tasks:
        seqs = [recorded.seq for recorded in client.events(task)]
        assert seqs == list(range(1, len(seqs) + 1))


def test_a_frozen_runner_that_thaws_after_a_takeover_cannot_append(cluster, journal, app):
    cluster.store("--lease", LEASE_S)
    frozen, client = cluster.runner(app), cluster.client()
    journal.hold("pay")
    task = client.create("shop", "go", config=ONE_SHOT)
    journal.wait_for("pay")
    frozen.signal(signal.SIGSTOP)

    # The payment's result now lies in the frozen runner's socket.
    journal.hold("ship")
    cluster.runner(app)
    journal.wait_for("ship")
    taken_over = client.events(task)
    frozen.signal(signal.SIGCONT)
    frozen.signal(signal.SIGTERM)
    frozen.wait()

    assert client.events(task) == taken_over
    journal.release()
    assert client.wait(task).answer == "sold"
    assert outcomes_of_calls(client, task) == ["unknown", None]
    assert [len(journal.of(name)) for name in ("pay", "model1", "ship")] == [1, 1, 1]


def outlast_a_lease(cluster, journal, app, client):
    """Return once a lease that was last renewed after this call began has expired and been taken over."""
    victim = cluster.runner(app, "--queue", "clock")
    journal.hold("block", "pay", "model0")
    calls = len(journal.of("model0")) + 1
    client.create("shop", "go", config=ONE_SHOT, queue="clock")
    journal.wait_for("model0", calls)
    victim.signal(signal.SIGSTOP)
    cluster.runner(app, "--queue", "clock", "--queue", "default")
    journal.wait_for("model0", calls + 1)


@pytest.mark.parametrize("flags", [("--lease", LEASE_S), pytest.param((), marks=pytest.mark.long)], ids=str)
def test_a_tool_that_keeps_the_interpreters_lock_for_longer_than_the_lease_starts_once(
    cluster, journal, app, flags
):
    cluster.store(*flags)
    cluster.runner(app)
    client = cluster.client()
    journal.hold("block")
    task = client.create("hog", "go", config=ONE_SHOT)
    journal.wait_for("block")

    outlast_a_lease(cluster, journal, app, client)
    journal.release()

    assert client.wait(task).answer == "through"
    assert outcomes_of_calls(client, task) == [None]
    assert len(journal.of("block")) == 1


def test_sigterm_keeps_the_lease_and_records_the_running_tool(cluster, journal, app):
    cluster.store("--lease", LEASE_S)
    runner, client = cluster.runner(app), cluster.client()
    journal.hold("pay")
    task = client.create("shop", "go", config=ONE_SHOT)
    journal.wait_for("pay")
    runner.signal(signal.SIGTERM)
    runner.expect("draining")

    outlast_a_lease(cluster, journal, app, client)
    journal.release()

    assert runner.wait() == 0
    assert client.wait(task).answer == "sold"
    assert outcomes_of_calls(client, task) == [None, None]
    assert [called.attempt for called in events_of(client, task, "model_called")] == [1, 1, 1]


def test_a_drain_gives_the_claim_back_and_takes_no_other(cluster, journal, app):
    cluster.store()
    runner, client = cluster.runner(app), cluster.client()
    journal.hold("pay")
    task = client.create("shop", "go", config=ONE_SHOT)
    journal.wait_for("pay")
    runner.signal(signal.SIGTERM)
    runner.expect("draining")
    latecomer = client.create("echo", "hi", config=ONE_SHOT)
    journal.release()

    assert runner.wait() == 0
    assert client.events(task)[-1].event.HasField("tool_finished")
    assert client.get(task).status == pb.TASK_STATUS_READY
    assert len(client.events(latecomer)) == 1


def test_a_second_signal_stops_the_runner_at_once(cluster, journal, app):
    cluster.store()
    runner, client = cluster.runner(app), cluster.client()
    journal.hold("block")
    task = client.create("blocker", "go", config=ONE_SHOT)
    journal.wait_for("block")
    runner.signal(signal.SIGTERM)
    runner.expect("draining")
    runner.signal(signal.SIGTERM)

    assert runner.wait() == 1
    assert "Traceback" not in runner.output
    assert client.events(task)[-1].event.HasField("tool_started")


def test_runners_on_copies_of_one_home_share_no_identity(cluster, journal, app, tmp_path):
    cluster.store()
    original, client = cluster.runner(app), cluster.client()
    journal.hold("pay")
    tasks = [client.create("shop", "go", config=ONE_SHOT)]
    journal.wait_for("pay")
    for name in "ab":
        shutil.copytree(cluster.home, tmp_path / name, ignore=shutil.ignore_patterns("noeta.db*"))
        cluster.runner(app, "--home", tmp_path / name)
    journal.release()

    tasks += [client.create("shop", "go", config=ONE_SHOT) for _ in range(TASKS)]
    assert [client.wait(task).answer for task in tasks] == ["sold"] * len(tasks)
    assert list(Counter(journal.of("pay")).values()) == [1] * len(tasks)
    assert all(outcomes_of_calls(client, task) == [None, None] for task in tasks)
    assert len(client.runners()) == 3 and original.popen.poll() is None


def test_a_runner_replaces_its_helper_and_leaves_none_behind(cluster, app):
    cluster.store("--lease", LEASE_S)
    runner = cluster.runner(app)
    [helper] = runner.children()
    helper.kill()
    runner.expect("starting another")
    while not (helpers := [each for each in runner.children() if each != helper]):
        pass
    runner.kill()
    assert_all_exit(helpers)
