"""A private PostgreSQL cluster, started on first use, and an empty database in it for each test."""

import itertools
import shutil
import signal
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.servers.empty_databases import migrate
from tests.support.servers.launching import AS_POSTGRES, POLL_S, POSTGRES_USER, free_ports, postgres_programs
from tests.support.tools import missing, require


class Postgres:
    def __init__(self, programs, folder):
        self.folder, self._programs, (self.port,) = folder, programs, free_ports(1)
        self._numbers, self._databases = itertools.count(), []

    def url(self, name, port=None):
        return f"postgresql://postgres@127.0.0.1:{port or self.port}/{name}"

    def run(self, program, *arguments):
        command = [*AS_POSTGRES, self._programs / program, *arguments]
        return subprocess.run(command, check=True, cwd=self.folder, capture_output=True, text=True).stdout

    def sql(self, statement, name="postgres"):
        return self.run("psql", "-XAt", "-c", statement, self.url(name)).strip()

    def init(self):
        self.run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-sync", "data")

    def configure(self, *settings):
        with open(self.folder / "data/postgresql.conf", "a") as file:
            print(*settings, sep="\n", file=file)

    def processes(self):
        """The server's processes, parent first. There are none if it is not running."""
        with suppress(FileNotFoundError, psutil.NoSuchProcess):
            top = psutil.Process(int((self.folder / "data/postmaster.pid").read_text().split()[0]))
            return [top, *top.children()]
        return []

    def kill(self):
        """End the server, even a frozen one, with no word to its clients."""
        if not (processes := self.processes()):
            return
        top = processes[0]
        top.suspend()
        for child in top.children():
            with suppress(psutil.NoSuchProcess):
                child.kill()
        # After SIGKILL, the parent would leave its shared memory behind.
        top.send_signal(signal.SIGQUIT)
        top.resume()
        while self.processes():
            time.sleep(POLL_S)

    def control(self, action):
        """`stop` and `restart` are crashes: the server recovers from its write-ahead log."""
        # No test cuts the machine's power, so none needs the disk to be synced.
        options = f"-h 127.0.0.1 -p {self.port} -k '' -c fsync=off"
        self.run("pg_ctl", action, "-D", "data", "-l", "log", "-m", "immediate", "-o", options)

    def new_database(self, template="migrated"):
        name = f"test_{next(self._numbers)}"
        self.sql(f"CREATE DATABASE {name} TEMPLATE {template} STRATEGY FILE_COPY")
        self._databases.append(name)
        return name

    def drop_databases(self):
        """Deleting their files is quick only until the system has written them to the disk."""
        while self._databases:
            # One that is still in use goes with the cluster's folder.
            with suppress(subprocess.CalledProcessError):
                self.sql(f"DROP DATABASE {self._databases.pop()} WITH (FORCE)")


@contextmanager
def new_server():
    """A server that has a folder and a port, and no data yet."""
    programs = postgres_programs() or missing("PostgreSQL's initdb is not installed")
    with tempfile.TemporaryDirectory() as folder:
        if POSTGRES_USER:
            shutil.chown(folder, POSTGRES_USER)
        server = Postgres(programs, Path(folder))
        try:
            yield server
        finally:
            server.kill()


@contextmanager
def start_postgres():
    with new_server() as cluster:
        cluster.init()
        # Its visits would change plans and counts of rows read, at moments that no test chooses.
        cluster.configure("autovacuum = off")
        cluster.control("start")
        try:
            cluster.sql("CREATE DATABASE migrated")
            migrate(cluster.url("migrated"))
            yield cluster
        finally:
            cluster.control("stop")


@pytest.fixture(scope="session")
def postgres_cluster():
    with start_postgres() as cluster:
        yield cluster


@pytest.fixture
def postgres(postgres_cluster):
    yield postgres_cluster
    postgres_cluster.drop_databases()


@pytest.fixture
def postgres_url(postgres):
    return postgres.url(postgres.new_database())


@contextmanager
def pgbouncer(cluster):
    """The port of a pgbouncer in transaction mode."""
    program, (port,) = require("pgbouncer"), free_ports(1)
    config = cluster.folder / f"pgbouncer-{port}.ini"
    config.write_text(
        f"[databases]\n* = host=127.0.0.1 port={cluster.port} user=postgres\n"
        f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
        "auth_type = any\npool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 1\n"
        "log_connections = 0\nlog_disconnections = 0\n"
    )
    options = {"cwd": cluster.folder, "stderr": subprocess.PIPE, "text": True}
    with (
        subprocess.Popen([*AS_POSTGRES, program, config], **options) as process,
        ThreadPoolExecutor(1) as reader,
    ):
        try:
            assert any("process up" in line for line in process.stderr)
            # It warns of every client while the database is down, and a full pipe would freeze it.
            reader.submit(process.stderr.read)
            yield port
        finally:
            process.kill()


@pytest.fixture(params=["direct", "pgbouncer"])
def shared_url(request, postgres):
    """An empty database, with not even a schema, reached directly or through a pooler."""
    name = postgres.new_database("template0")
    with pgbouncer(postgres) if request.param == "pgbouncer" else nullcontext() as port:
        yield postgres.url(name, port)
