"""Real `noeta` processes: start them, signal them, start them again."""

import os
import re
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

import psutil
import pytest

from noeta_client import SyncClient
from noeta_client.connection.home import token_path
from tests.support.servers.empty_databases import ensure_sqlite
from tests.support.servers.launching import free_ports

NOETA = [sys.executable, "-m", "noeta_server"]
_READY = re.compile(r"^noeta .*?ready on (\S+)")


class Process:
    """One command, with its standard output and error as one stream of lines."""

    def __init__(self, arguments, through=(), **options):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        self.popen = subprocess.Popen(
            [*through, *NOETA, *map(str, arguments)], text=True, **streams | options
        )
        self.output = ""
        self.address = None

    def expect(self, pattern):
        """Read up to the first line that matches, and return the match."""
        for line in self.popen.stdout:
            self.output += line
            if match := re.search(pattern, line):
                return match
        raise AssertionError(f"the output ended before {pattern!r}:\n{self.output}")

    def ready(self):
        self.address = self.expect(_READY)[1]
        return self

    def signal(self, number):
        self.popen.send_signal(number)

    def kill(self):
        self.signal(signal.SIGKILL)
        self.popen.wait()

    def wait(self):
        """The exit code, with `output` complete."""
        self.output += self.popen.stdout.read()
        return self.popen.wait()

    def children(self):
        return psutil.Process(self.popen.pid).children(recursive=True)


class Cluster:
    """A home and a workspace, and the processes that use them."""

    def __init__(self, folder: Path, stack: ExitStack):
        self.home, self.workspace = folder / "home", folder / "workspace"
        self.workspace.mkdir()
        inherited = {
            k: v for k, v in os.environ.items() if not k.startswith(("NOETA_", "ANTHROPIC_", "OPENAI_"))
        }
        self.env = inherited | {"NOETA_HOME": str(self.home)}
        # Each start would otherwise compile every library afresh.
        self.env.pop("PYTHONDONTWRITEBYTECODE", None)
        self.address = None
        self._stack = stack

    def start(self, *arguments, env=None, **options) -> Process:
        process = Process(arguments, env=self.env | (env or {}), cwd=self.workspace, **options)
        self._stack.enter_context(process.popen)
        self._stack.callback(process.kill)
        return process

    def run(self, *arguments, env=None, input="") -> subprocess.CompletedProcess:
        """Run a command to its end, with standard output and error kept apart."""
        command = [*NOETA, *map(str, arguments)]
        env = self.env | (env or {})
        return subprocess.run(
            command, env=env, cwd=self.workspace, input=input, capture_output=True, text=True
        )

    def store(self, *flags) -> Process:
        """Start the store: on a free port at first, and on the same one after that."""
        ensure_sqlite(self.home)
        store = self.start(
            "store", "--listen", self.address or f"127.0.0.1:{free_ports(1)[0]}", *flags
        ).ready()
        self.address = store.address
        return store

    def runner(self, app, *flags, env=None) -> Process:
        return self.start("runner", app, *flags, env=env).ready()

    @property
    def token(self) -> str:
        return token_path(self.home).read_text().strip()

    def client(self) -> SyncClient:
        return self._stack.enter_context(SyncClient(self.address, token=self.token))


@contextmanager
def open_cluster(folder: Path):
    with ExitStack() as stack:
        yield Cluster(folder, stack)


@pytest.fixture
def cluster(tmp_path):
    with open_cluster(tmp_path) as cluster:
        yield cluster


def assert_all_exit(processes):
    """For processes that are not our own children, and so may linger as zombies."""
    alive = list(processes)
    for _ in range(600):
        _, alive = psutil.wait_procs(alive, timeout=0.05)
        if not (alive := [process for process in alive if _is_running(process)]):
            return
    raise AssertionError(f"still running: {[process.cmdline() for process in alive]}")


def _is_running(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_one_line_error(result, words):
    lines = [line for line in result.stderr.splitlines() if not line.startswith("task ")]
    assert (result.returncode, result.stdout, len(lines)) == (1, "", 1), result.stderr
    assert re.match(f"error: .*{words}", lines[0])
