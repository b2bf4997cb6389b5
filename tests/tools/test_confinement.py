"""What a confined command can and cannot reach, both with mount namespaces and with Landlock alone."""

import itertools
import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from noeta_client.content import text_of
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.tools import Shell
from noeta_server.tools.shell.sandbox import landlock, support
from tests.support.agents import results, until
from tests.support.shells import Trusting

pytestmark = pytest.mark.long

SECRET = "s3cret"


def python(code):
    return shlex.join([sys.executable, "-c", code])


def plant(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(SECRET)
    return path


def missing(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this system has no {what}")


@pytest.fixture
def mounts():
    if not support.can_mount():
        missing("mount namespaces")


@pytest.fixture
def no_mounts(monkeypatch):
    monkeypatch.setattr(support, "can_mount", lambda: False)


@pytest.fixture(params=["mounts", "no_mounts"])
def either_system(request):
    request.getfixturevalue(request.param)


@pytest.fixture
def work(tmp_path):
    (tmp_path / "work" / "src").mkdir(parents=True)
    return tmp_path / "work"


@pytest.fixture
def shell(client, host, work):
    """`await shell(**options)` hosts a Shell, and returns a function that runs commands in it."""
    numbers = itertools.count()

    def obey(request):
        return "Done." if request.replies else call("shell", command=text_of(request.messages[0].content))

    async def start(settings=(), **options):
        name = f"agent{next(numbers)}"
        agent = Agent(name, ScriptedModel(obey), plugins=[Shell(**options), Trusting()])
        await host(agent, workspace=work, **dict(settings))

        async def run(command):
            task = await client.create(name, command)
            assert (await client.wait(task)).answer == "Done."
            return text_of(results(await client.events(task))[0].result.content)

        return run

    return start


async def succeeding(run, *commands):
    """Those of the commands that succeed, when they are tried in order."""
    tries = (f"({each}) >/dev/null 2>&1 && echo {shlex.quote(each)}" for each in commands)
    *succeeded, last = (await run("\n".join([*tries, "echo end"]))).splitlines()
    assert last == "end"
    return succeeded


EVERYDAY = (
    "echo a > new && mkdir -p d/e && mv new d/e/ && ln d/e/new again && grep a again && rm -r d again && ls",
    "git init -q && git -c user.name=n -c user.email=n@example.com commit -q --allow-empty -m first",
    f"{sys.executable} -m venv --without-pip env && env/bin/python -c 'import sqlite3, ssl'",
    "echo a > $(mktemp) && echo a > /dev/stderr && cat <(echo a) /proc/self/status /etc/passwd",
)


async def test_everyday_commands_work(shell, either_system):
    run = await shell()
    assert await succeeding(run, *EVERYDAY) == list(EVERYDAY)
    assert await run("yes | head -1") == "y\n"


async def test_files_outside_the_workspace_are_closed(shell, either_system, tmp_path, home):
    other = plant(tmp_path / "other" / "file")
    run = await shell()
    tries = [f"cat {other}", f"echo >> {other}", f"touch {tmp_path}/new", f"rm {other}", f"mv {other} ."]
    tries += [
        f"ln {other} hard",
        f"ln -s {other} soft; cat soft",
        python(f"import os; os.truncate('{other}', 0)"),
    ]
    tries += [f"cat {home}/token", f"ls {home}", "head -c1 /etc/shadow", "mknod device c 1 3"]
    assert await succeeding(run, *tries) == []
    assert other.read_text() == SECRET
    assert "Commands are confined" in await run(f"cat {other}")


async def test_mounts_also_protect_modes_and_give_private_shared_memory(shell, mounts, tmp_path):
    other = plant(tmp_path / "other")
    lock = python("import multiprocessing; multiprocessing.Lock()")
    assert await succeeding(await shell(), f"chmod 0 {other}", f"touch -c {other}", lock) == [lock]


async def test_a_home_inside_the_workspace_is_out_of_reach(shell, either_system, work):
    token = plant(work / "data" / "noeta" / "token")
    run = await shell({"home": token.parent})
    tries = ["cat data/noeta/token", "echo > data/noeta/token", "touch data/noeta/new", "rm data/noeta/token"]
    tries += ["mv data/noeta src/", "ln data/noeta/token src/", "umount -l data/noeta", "rm -r data"]
    tries += [python("import os; os.rename('data', 'moved')"), f"cat /proc/{os.getpid()}/root{token}"]
    tries += [f"grep -rs {SECRET} . | grep .", "unshare -Urm sh -c 'umount data/noeta; cat data/noeta/token'"]
    assert await succeeding(run, *tries) == []
    assert token.read_text() == SECRET and not token.with_name("new").exists()
    inside = [f"cd src && {each}" for each in EVERYDAY]
    assert await succeeding(run, "ls", *inside) == ["ls", *inside]


async def test_the_users_own_home_can_be_the_workspace(shell, mounts, work, monkeypatch):
    monkeypatch.setenv("HOME", str(work))
    monkeypatch.delenv("XDG_DATA_HOME", raising=False)
    private = [plant(work / name) for name in (".local/share/noeta/token", ".ssh/id_rsa", ".aws/x", ".netrc")]
    run = await shell()
    allowed = [*EVERYDAY, "touch .local/share/new", "find ."]
    assert await succeeding(run, *(f"cat {path}" for path in private), *allowed) == allowed


async def test_without_mounts_the_model_hears_why_it_cannot_write_beside_the_home(shell, no_mounts, work):
    run = await shell({"home": work / "state"})
    assert f"{work / 'state'} is private" in await run("touch new")


async def test_a_workspace_inside_the_home_is_refused(shell, work):
    assert "is in the Noeta home" in await (await shell({"home": work.parent}))("ls")


async def test_a_database_or_key_that_is_kept_elsewhere_is_closed(shell, either_system, work, monkeypatch):
    monkeypatch.setenv("NOETA_DB", f"sqlite:///{work}/tasks.db")
    monkeypatch.setenv("NOETA_TLS_KEY", str(work / "tls"))
    monkeypatch.setenv("KUBECONFIG", str(work / "cluster"))
    files = [plant(work / name) for name in ("tasks.db", "tasks.db-wal", "tls", "cluster")]
    tries = [f"{verb} {file}" for file in files for verb in ("cat", "rm", "echo >")]
    assert await succeeding(await shell(), *tries) == []


def test_a_secret_that_kubernetes_mounted_is_closed(mounts, work):
    volume = work / "a volume"
    volume.mkdir()
    mount = f"mount -t tmpfs x '{volume}' && cd '{volume}' && mkdir ..1 && ln -s ..1 ..data"
    show = python("from noeta_server.tools.private import key_paths; print(*key_paths(), sep='\\n')")
    found = subprocess.check_output(["unshare", "-Urm", "sh", "-c", f"{mount} && {show}"], text=True)
    assert str(volume) in found.splitlines()


async def test_options_widen_paths_but_never_to_the_home(shell, either_system, tmp_path, home, monkeypatch):
    user = tmp_path / "user"
    monkeypatch.setenv("HOME", str(user))
    for name in ("notes", "out/file", ".ssh/id_rsa", ".ssh/known_hosts", ".aws/config"):
        plant(user / name)
    run = await shell(read=["~", "~/.ssh/known_hosts", home, home / "token"], write=[user / "out"])
    allowed = ["cat ~/notes", "cat ~/.ssh/known_hosts", "touch ~/out/new"]
    refused = ["echo > ~/notes", "cat ~/.ssh/id_rsa", "cat ~/.aws/config", f"cat {home}/token"]
    assert await succeeding(run, *allowed, *refused) == allowed


async def test_a_command_cannot_widen_the_next_ones_paths(shell, either_system, work, tmp_path, monkeypatch):
    other = plant(tmp_path / "other" / "file")
    (work / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{work}/bin:{os.environ['PATH']}")
    run = await shell()
    await run(f"rmdir bin; ln -s {other.parent} bin")
    assert (work / "bin").is_symlink()
    assert await succeeding(run, "cat bin/file") == await succeeding(await shell(), "cat bin/file") == []


async def test_other_processes_are_out_of_reach(shell, either_system):
    run = await shell()
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        pids = (os.getpid(), other.pid)
        tries = [f"true < /proc/{pid}/{name}" for pid in pids for name in ("environ", "mem", "maps")]
        tries += [f"readlink /proc/{pid}/fd/0" for pid in pids]
        tries += [f"kill -0 {pid}" for pid in pids if landlock.version() >= 6]
        seize = f"import ctypes; assert ctypes.CDLL(None).ptrace(0x4206, {other.pid}, 0, 0) == 0"
        assert await succeeding(run, *tries, python(seize)) == []
    # The last descriptor is the one through which `ls` reads the folder.
    assert (await run("ls /proc/self/fd")).split() == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"LC_PAPER"}),
        ({"env": ["DATABASE_URL", "OPENAI_API_KEY"]}, {"LC_PAPER", "DATABASE_URL", "OPENAI_API_KEY"}),
        ({"env": {"MODE": "a@marker"}}, {"LC_PAPER", "MODE"}),
        ({"env": ["*"]}, {"LC_PAPER", "DATABASE_URL", "HTTPS_PROXY"}),
        ({"confine": False}, {"LC_PAPER", "DATABASE_URL", "HTTPS_PROXY"}),
    ],
)
async def test_a_command_gets_only_listed_variables(shell, monkeypatch, options, expected):
    for name in ("NOETA_TOKEN", "OPENAI_API_KEY", "DATABASE_URL", "HTTPS_PROXY", "LC_PAPER"):
        monkeypatch.setenv(name, "a@marker")
    output = await (await shell(**options))("env | grep @marker$")
    assert {line.partition("=")[0] for line in output.splitlines()} == expected


async def test_the_network_is_open_until_it_is_closed(shell, either_system):
    with socket.create_server(("127.0.0.1", 0)) as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
        udp.bind(("127.0.0.1", 0))
        ports = {"tcp": tcp.getsockname()[1], "udp": udp.getsockname()[1]}
        tries = [f"echo > /dev/{protocol}/127.0.0.1/{port}" for protocol, port in ports.items()]
        pair = python("import socket; socket.socketpair()")
        assert await succeeding(await shell(), *tries) == tries
        assert await succeeding(await shell(network=False), *tries, pair) == [pair]


@pytest.mark.parametrize("newest", [3, 6, 99])
async def test_a_services_unix_socket_is_closed_on_every_kernel(shell, tmp_path_factory, monkeypatch, newest):
    version = min(newest, landlock.version())
    monkeypatch.setattr(landlock, "version", lambda: version)
    path = str(tmp_path_factory.mktemp("service") / "s")
    with socket.socket(socket.AF_UNIX) as service:
        service.bind(path)
        service.listen()
        connect = python(f"import socket; socket.socket(socket.AF_UNIX).connect('{path}')")
        assert await succeeding(await shell(), connect) == []
        assert await succeeding(await shell(confine=False), connect) == [connect]


async def test_each_command_has_a_temporary_folder_of_its_own(shell, either_system, client, host, work):
    os.mkfifo(work / "gate")
    held = "cd $TMPDIR; mkdir d; touch d/f; chmod 0 d; pwd > ~-/place; cat ~-/gate"
    model = ScriptedModel([call("shell", command=held, background=True), "Started.", "Ended."])
    await host(Agent("job", model, plugins=[Shell(), Trusting()]), workspace=work)
    task = await client.create("job", "Go")
    run = await shell()
    seen = await run("exec 9> gate; ls $(cat place) > /dev/null 2>&1; echo $? $TMPDIR")
    await until(client, task, "shell/ended")
    code, own = seen.split()
    assert code != "0"
    assert not Path(own).exists() and not Path((work / "place").read_text().strip()).exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"read": "/data"}, "takes a list"),
        ({"write": ["/no/such/folder"]}, "does not exist"),
        ({"env": ["A=b"]}, "names of variables"),
        ({"env": {"A": 1}}, "must be strings"),
        ({"network": False, "confine": False}, "needs confinement"),
    ],
)
def test_a_bad_option_says_why(options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Shell(**options)
