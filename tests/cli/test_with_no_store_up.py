"""When a client command starts the home's store, and when it does not."""

import json
import re
import socket
import subprocess

import pytest

from noeta_client.connection.home import address_path, database_path
from tests.support.servers.processes import assert_all_exit


@pytest.mark.long
def test_the_task_of_a_plain_run_can_be_looked_at_afterwards(cluster, app):
    task = json.loads(cluster.run("run", "--app", app, "--agent", "echo", "--json", "hi").stdout)["task_id"]

    listed, shown, logged = [cluster.start(*each) for each in (["tasks"], ["show", task], ["events", task])]

    assert [each.wait() for each in (listed, shown, logged)] == [0, 0, 0]
    assert listed.output.startswith(f"{task}\techo\tdone\t")
    assert "answer: you said hi" in shown.output
    assert re.search(r"^time: .+ s\n +.+ s  \w", shown.output, re.MULTILINE)
    assert "TaskEnded" in logged.output


@pytest.mark.long
def test_a_shared_store_lasts_until_its_last_client_command_ends(cluster, app):
    chat = cluster.start("chat", "--app", app, "--agent", "echo", stdin=subprocess.PIPE)
    print("hello", file=chat.popen.stdin, flush=True)
    task = chat.expect(r"^task (\S+)")[1]
    chat.expect("you said hello")
    servers = chat.children()
    follower = cluster.start("events", task, "--follow")
    follower.expect("TaskCreated")
    chat.popen.stdin.close()
    assert chat.wait() == 0

    assert task in cluster.run("tasks", "--store", address_path(cluster.home).read_text()).stdout
    follower.kill()
    assert_all_exit(servers)


@pytest.mark.long
def test_no_store_is_started_for_a_given_address_or_a_home_with_no_database(cluster, tmp_path):
    bare = tmp_path / "bare"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        for home in (cluster.home, bare):
            home.mkdir()
            address_path(home).write_text(address)
        database_path(cluster.home).touch()

        for command in [
            cluster.start("tasks", "--store", address),
            cluster.start("tasks", env={"NOETA_STORE": address}),
            cluster.start("tasks", env={"NOETA_HOME": str(bare)}),
        ]:
            assert command.wait() == 1
            assert command.output.startswith(f"error: Cannot reach the store at {address}")
    assert list(bare.iterdir()) == [address_path(bare)]
