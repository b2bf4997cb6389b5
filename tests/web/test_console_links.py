"""What servers print, and `noeta console`."""

import json
import socket
import sys

import httpx2
import psutil
import pytest

from noeta_client.connection.home import token_path
from noeta_server.cli.admin.console import reachable_url
from noeta_server.process.console_links import console_link
from noeta_server.web import RunningWeb
from tests.support.servers.processes import assert_one_line_error

APP = "noeta_server.cli.run.demo_app"


def redeem(link):
    url, secret = link.split("/#link=")
    headers = {"Authorization": f"Bearer {secret}"}
    return httpx2.post(f"{url}/v1/session", headers=headers, trust_env=False, timeout=60)


def test_serve_prints_a_link_and_no_lasting_secret(cluster):
    serve = cluster.start("serve", APP, "--listen=127.0.0.1:0").ready()
    link = serve.expect(r"^console: (\S+)")[1]
    session = redeem(link).json()["secret"]
    assert redeem(link).status_code == 401
    another = json.loads(cluster.run("console", "--json").stdout)["link"]
    assert another.startswith(link.partition("#")[0]) and redeem(another).status_code == 200
    arguments = [child.cmdline() for child in serve.children()]
    serve.popen.terminate()
    assert serve.wait() == 0
    assert not any(secret in f"{serve.output} {arguments}" for secret in (cluster.token, session))


@pytest.mark.parametrize("flag", [["--token", "hunter2"], ["--token=hunter2"]])
@pytest.mark.long
def test_a_token_given_as_an_argument_leaves_the_list_of_processes(cluster, flag):
    store = cluster.store(*flag)
    process = psutil.Process(store.popen.pid)
    assert "hunter2" not in " ".join(process.cmdline()) and "store" in " ".join(process.cmdline())
    printed = cluster.run("console", *flag, "--store", store.address, "--url", "https://noeta.test/ops/")
    assert printed.stdout.startswith("https://noeta.test/ops/#link=")
    store.popen.terminate()
    assert store.wait() == 0 and "hunter2" not in store.output and "#link" not in store.output


def test_a_database_password_is_in_no_error_and_leaves_the_list_of_processes(cluster):
    with socket.create_server(("127.0.0.1", 0)) as database:
        url = f"postgresql://noeta:hunter2@127.0.0.1:{database.getsockname()[1]}/noeta"
        store = cluster.start("store", "--db", url)
        with database.accept()[0]:
            assert "noeta:***@" in " ".join(psutil.Process(store.popen.pid).cmdline())
    assert store.wait() == 1 and "hunter2" not in store.output
    misplaced = cluster.run("store", url)
    assert misplaced.returncode == 2 and "noeta:***@" in misplaced.stderr


def test_the_command_says_when_there_is_no_console(cluster):
    cluster.store("--http=off")
    assert_one_line_error(cluster.run("console"), "serves no console.*noeta serve")


async def test_a_deployments_log_gets_no_link(server, home, capsys, monkeypatch):
    local, public = (RunningWeb(f"{host}:1", "http://web") for host in ("127.0.0.1", "0.0.0.0"))
    assert "http://web/#link=" in await console_link(local, server, mesh=False)
    for web, mesh in ((public, False), (local, True)):
        printed = await console_link(web, server, mesh)
        assert "#" not in printed and "noeta console" in printed
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    printed = await console_link(public, server, mesh=True)
    assert "#link=" in printed and token_path(home).read_text().strip() not in printed


def test_a_console_on_every_interface_is_reached_by_the_stores_name():
    assert reachable_url("https://0.0.0.0:7471", "noeta.test:7470") == "https://noeta.test:7471"
    assert reachable_url("http://[::]:7471", "[::1]:7470") == "http://[::1]:7471"
    assert reachable_url("http://127.0.0.1:7471", "localhost:7470") == "http://127.0.0.1:7471"
