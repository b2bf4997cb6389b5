"""The commands that start servers, and what becomes of those servers."""

import re
import signal
import subprocess

import psutil
import pytest

from noeta_client.connection.home import address_path
from tests.support.servers.processes import assert_all_exit

pytestmark = pytest.mark.long


def child(process, command):
    return next(found for found in process.children() if command in found.cmdline())


def test_the_demo_survives_a_kill_and_leaves_nothing_behind(cluster):
    result = cluster.run("demo", env={"TMPDIR": str(cluster.workspace), "NOETA_TOKEN": "ignored"})

    assert result.returncode == 0, result.stderr
    assert re.search(
        r"scripted.*teapot.*kill -9.*is refunded.*Payments in the ledger: 1\.", result.stdout, re.DOTALL
    )
    assert not any(psutil.pid_exists(int(pid)) for pid in re.findall(r"pid (\d+)", result.stdout))
    assert not list(cluster.workspace.iterdir())
    assert not cluster.home.exists()


def test_serve_drains_its_runner_before_the_store_stops(cluster, journal, app):
    serve = cluster.start("serve", env={"NOETA_APP": str(app), "NOETA_LISTEN": "127.0.0.1:0"}).ready()
    cluster.address = serve.address
    client = cluster.client()
    journal.hold("pay")
    task = client.create("shop", "go")
    journal.wait_for("pay")
    serve.signal(signal.SIGTERM)
    serve.expect("draining")
    journal.release()

    assert serve.wait() == 0, serve.output
    cluster.store()
    assert client.events(task)[-1].event.tool_finished.result.content[0].text == "paid"


def test_serve_hosts_the_assistant_and_its_runner_goes_when_it_is_killed(cluster):
    serve = cluster.start("serve", "--listen", "127.0.0.1:0").ready()
    assert serve.output.endswith("hosting assistant\n")
    runner = child(serve, "runner")
    serve.kill()
    assert_all_exit([runner])


def test_run_with_no_key_says_which_to_set(cluster):
    # Should the key ever go unchecked, the request stays on this machine.
    env = {"NOETA_MODEL": "openai:gpt-5.5", "OPENAI_BASE_URL": "http://127.0.0.1:0"}
    result = cluster.run("run", "hi", env=env)
    assert result.returncode == 1
    assert re.fullmatch(r"task \S+\nerror: .*OPENAI_API_KEY.*\n", result.stderr)


def test_a_run_outlasts_the_one_whose_store_and_runner_it_uses(cluster, journal, app):
    first = cluster.start("chat", "--app", app, "--agent", "echo", stdin=subprocess.PIPE)
    print("hello", file=first.popen.stdin, flush=True)
    first.expect("you said hello")
    journal.hold("pay")
    second = cluster.start("run", "--app", app, "--agent", "shop", "go")
    journal.wait_for("pay")
    servers = first.children() + second.children()
    assert sum("noeta_server" in each.cmdline() for each in servers) == 3

    first.popen.stdin.close()
    assert first.wait() == 0
    journal.release()

    assert second.wait() == 0
    assert second.output.endswith("← paid\n→ ship {}\n← shipped\nsold\n")
    assert_all_exit(servers)


def test_run_replaces_a_store_that_dies_and_a_kill_leaves_no_server(cluster, journal, app):
    journal.hold("pay", "ship")
    run = cluster.start("run", "--app", app, "--agent", "shop", "go")
    journal.wait_for("pay")
    address = address_path(cluster.home).read_text()
    child(run, "store").kill()
    journal.hold("ship")

    run.expect("→ ship")
    assert address_path(cluster.home).read_text() == address
    servers = [child(run, "runner"), *[p for p in run.children() if p.status() != psutil.STATUS_ZOMBIE]]
    run.kill()
    assert_all_exit(servers)
