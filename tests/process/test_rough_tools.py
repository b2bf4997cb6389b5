"""Tools that start processes, or that end their own, in a real runner."""

import signal
from collections import Counter
from pathlib import Path

import pytest

from noeta_client.content import text_of
from tests.support.agents import results

APP = Path(__file__).with_name("rough_app.py")
ONE_SHOT = {"one_shot": True}


def result_of(client, task):
    assert client.wait(task).answer == "Done."
    [finished] = results(client.events(task))
    return text_of(finished.result.content)


@pytest.mark.parametrize(
    ("agent", "calls", "expected"),
    [
        ("fork", 60, "14"),
        pytest.param("spawn", 2, "14", marks=pytest.mark.long),
        ("in_other_processes", 10, "14"),
        ("exit_in_a_task", 3, "exit_in_a_task tried to exit the process: 3"),
    ],
)
def test_the_runner_outlives_what_a_tool_does_with_processes(cluster, agent, calls, expected):
    cluster.store()
    runner, client = cluster.runner(APP), cluster.client()
    tasks = [client.create(agent, "Go", config=ONE_SHOT) for _ in range(calls)]
    assert [result_of(client, task) for task in tasks] == [expected] * calls
    runner.popen.terminate()
    assert runner.wait() == 0
    assert "draining" not in runner.output and "fork_posix" not in runner.output


def test_a_runner_that_segfaults_logs_where_it_was(cluster):
    cluster.store()
    runner = cluster.runner(APP)
    runner.signal(signal.SIGSEGV)
    assert runner.wait() == -signal.SIGSEGV
    assert "Segmentation fault" in runner.output and "lifecycle.py" in runner.output


@pytest.mark.long
def test_a_task_that_kills_its_runner_twice_then_dies_where_it_harms_no_other(cluster, journal):
    cluster.store()
    runner, client = cluster.runner(APP), cluster.client()
    journal.hold("crash", "look")
    killer = client.create("crash", "Go", config=ONE_SHOT)
    neighbours = [client.create("look", "Go", config=ONE_SHOT) for _ in range(2)]
    for death in (1, 2):
        journal.wait_for("look", death * len(neighbours))
        journal.wait_for("crash", death)
        journal.hold("look")
        assert runner.wait() == 9
        journal.hold("crash", "look", "pay")
        runner = cluster.runner(APP)

    payments = [client.create("pay", "Go", config=ONE_SHOT) for _ in range(20)]
    journal.wait_for("pay", len(payments))
    journal.wait_for("look", 3 * len(neighbours))
    journal.hold("look", "pay")
    assert "did not finish: its runner stopped" in result_of(client, killer)
    journal.release()

    assert [result_of(client, task) for task in payments] == ["paid"] * len(payments)
    assert [result_of(client, task) for task in neighbours] == ["seen"] * len(neighbours)
    assert len(set(journal.of("crash"))) == 4 and runner.popen.poll() is None


def kill_twice_during(step, cluster, journal, agent, count):
    cluster.store()
    runner, client = cluster.runner(APP), cluster.client()
    journal.hold(step)
    tasks = [client.create(agent, "Go", config=ONE_SHOT) for _ in range(count)]
    for task in tasks:
        next(each for each in client.watch(task) if each.event.HasField("model_replied"))
    for death in (1, 2):
        journal.wait_for(step, death * count)
        runner.kill()
        runner = cluster.runner(APP)
    return client, tasks


@pytest.mark.long
def test_tasks_that_lost_two_runners_still_run_side_by_side(cluster, journal):
    client, tasks = kill_twice_during("look", cluster, journal, "look", 70)
    journal.wait_for("look", 3 * len(tasks))
    journal.release()
    assert [result_of(client, task) for task in tasks] == ["seen"] * len(tasks)
    assert set(Counter(journal.of("look")).values()) == {3}


@pytest.mark.long
def test_a_suspect_starts_an_unsafe_call_only_in_a_process_of_its_own(cluster, journal):
    client, tasks = kill_twice_during("stall", cluster, journal, "stall", 2)
    journal.release()
    assert [result_of(client, task) for task in tasks] == ["paid"] * 2
    assert len({entry.split()[1] for entry in journal.of("pay")}) == 2
