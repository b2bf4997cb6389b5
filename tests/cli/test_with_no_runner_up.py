"""The commands that wait for a task say when no runner will take it."""

import signal
import subprocess

import pytest

NO_RUNNER = "No live runner hosts the agent 'echo' on the queue 'default'.\n  → noeta runner APP\n"


@pytest.mark.long
def test_waiting_commands_say_once_that_there_is_no_runner_and_go_on(cluster, journal, app):
    cluster.store("--lease", "600")
    client = cluster.client()
    # This runner registers the agents. It is full, and serves none of the default queue.
    cluster.runner(app, "--queue", "nights", "--concurrency", "1")
    journal.hold("pay")
    client.create("shop", "go", queue="nights")
    journal.wait_for("pay")

    queued = cluster.start("send", client.create("echo", queue="nights"), "hi", "--wait")
    run = cluster.start("run", "--agent", "echo", "hi")
    interrupted = cluster.start("run", "--agent", "echo", "--json", "hi", stderr=subprocess.PIPE)
    send = cluster.start("send", client.create("echo"), "hi", "--wait")
    chat = cluster.start("chat", "--agent", "echo", stdin=subprocess.PIPE)
    print("hi", file=chat.popen.stdin)
    chat.popen.stdin.close()

    for command in (run, send, chat):
        command.expect("noeta runner APP")
    assert "".join(interrupted.popen.stderr.readline() for _ in range(3)).endswith(NO_RUNNER)
    interrupted.signal(signal.SIGINT)
    assert interrupted.wait() == 4

    journal.release()
    cluster.runner(app)
    for command in (run, send, chat):
        assert command.wait() == 0
        assert command.output.endswith(f"{NO_RUNNER}you said hi\n")
        assert command.output.count(NO_RUNNER) == 1
    assert (queued.wait(), queued.output) == (0, "you said hi\n")
