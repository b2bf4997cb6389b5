"""Confinement under the real commands, also on systems that lack some or all of what it uses."""

import os
from pathlib import Path

import pytest

from noeta_client import SyncClient
from noeta_client.content import text_of
from tests.support.agents import results
from tests.support.servers.processes import assert_all_exit
from tests.support.shells import WITHOUT_LANDLOCK, WITHOUT_MOUNTS

pytestmark = pytest.mark.long

TOKEN = "a-root-token-that-no-command-may-see"
APP = """
from noeta_client.content import text_of
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.tools import Shell

def obey(request):
    return "Done." if request.replies else call("shell", command=text_of(request.messages[0].content))

agent = Agent("a", ScriptedModel(obey), plugins=[Shell()])
"""


@pytest.fixture
def app(tmp_path):
    (tmp_path / "app.py").write_text(APP)
    return tmp_path / "app.py"


def approved(client, command):
    task = client.create("a", command)
    [request] = client.wait(task).pending
    client.answer(task, request.request_id, "allow")
    return task


@pytest.mark.parametrize("system", [(), WITHOUT_MOUNTS], ids=["this system", "no mounts"])
def test_a_command_finds_no_secret_of_serve(cluster, app, system):
    flags = ["--listen=127.0.0.1:0", "--token", TOKEN, f"--db=sqlite:///{cluster.workspace}/tasks.db"]
    serve = cluster.start("serve", app, *flags, through=system).ready()
    pids = ",".join(str(process.pid) for process in (serve.popen, *serve.children()))
    with SyncClient(serve.address, token=TOKEN) as client:
        task = approved(client, f"env; cat /proc/{{{pids}}}/{{cmdline,environ}}; head -c 6 tasks.db")
        client.wait(task)
        text = text_of(results(client.events(task))[0].result.content)
    assert "--token" in text and "tasks.db" in text
    assert TOKEN not in text and "SQLite" not in text


def test_the_temporary_folder_goes_when_the_runner_is_killed(cluster, app):
    cluster.store()
    runner, place = cluster.runner(app), cluster.workspace / "place"
    os.mkfifo(place)
    approved(cluster.client(), "touch $TMPDIR/file; echo $TMPDIR > place; sleep 300")
    folder = Path(place.read_text().strip())
    assert (folder / "file").exists()
    children = runner.children()
    runner.kill()
    assert_all_exit(children)
    assert not folder.exists()


def test_without_landlock_an_app_with_a_shell_does_not_start(cluster, app):
    runner = cluster.start("runner", app, through=WITHOUT_LANDLOCK)
    assert runner.wait() == 1
    [line] = runner.output.splitlines()
    assert "Landlock" in line and "Shell(confine=False)" in line


@pytest.mark.parametrize(("setting", "has_shell"), [("", False), ("0", True)])
def test_without_landlock_serve_hosts_the_assistant_and_says_so(cluster, setting, has_shell):
    env = {"NOETA_CONFINE_SHELL": setting}
    serve = cluster.start("serve", "--listen=127.0.0.1:0", env=env, through=WITHOUT_LANDLOCK).ready()
    cluster.address = serve.address
    assert serve.output.count("NOETA_CONFINE_SHELL=0") == (not has_shell)
    assert ("stop_job" in str(cluster.client().agents())) == has_shell


@pytest.mark.parametrize("command", [["run", "hi"], ["chat"]], ids=["run", "chat"])
def test_without_landlock_run_and_chat_say_that_there_is_no_shell(cluster, command):
    # There is no key, and should that ever go unchecked, the request stays on this machine.
    env = {"NOETA_MODEL": "openai:gpt-5.5", "OPENAI_BASE_URL": "http://127.0.0.1:0"}
    process = cluster.start(*command, env=env, through=WITHOUT_LANDLOCK)
    process.wait()
    [line] = [line for line in process.output.splitlines() if "no shell" in line]
    assert "NOETA_CONFINE_SHELL=0" in line
