"""Stores and runners that can be killed, frozen and started again, and their database."""

import asyncio
import multiprocessing
import os
import secrets
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.servers import LOOPBACK, POLL_S, Servers, free_ports, postgres_programs
from chaos.journal import EFFECTS_VARIABLE, Journal
from noeta_server.cli import main

# Imports cost a second of CPU a process. The fork server pays once, and never opens a channel.
_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = [
    "chaos.app",
    "chaos.cluster",
    "encodings.idna",
    "grpc._channel",
    "noeta_server.cli.commands",
    "noeta_server.cli.hosting",
    "noeta_server.cli.servers",
    "noeta_server.rpc.server",
    "noeta_server.runner",
    "noeta_server.store.postgres",
    "noeta_server.store.sqlite",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "uvloop",
]
_START_S = 60
# A server that starts while what it needs is down says so and exits, as it should.
_REFUSED_STARTS = {
    "store": ("error: Cannot open the PostgreSQL database",),
    "runner": ("error: Cannot reach the store", "error: The store's database failed"),
}


def _noeta(arguments: list[str], environment: dict[str, str], log: Path) -> None:
    with open(log, "ab") as file:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(file.fileno(), stream.fileno())
    for name in [name for name in os.environ if name.startswith(("NOETA_", "OTEL_"))]:
        del os.environ[name]
    os.environ.update(environment)
    sys.argv = ["noeta", *arguments]
    main()


class Member:
    """One place in the cluster, filled by one `noeta` process after another."""

    def __init__(self, name: str, arguments: list[str], environment: dict[str, str], folder: Path) -> None:
        self.name, self.role = name, arguments[0]
        self._arguments, self._environment, self._folder = arguments, environment, folder
        self._starts = 0
        self.start()

    def start(self) -> None:
        self._starts += 1
        self.log = self._folder / f"{self.name}.{self._starts}.log"
        self.log.touch()
        self.process = _FORKS.Process(target=_noeta, args=(self._arguments, self._environment, self.log))
        self.process.start()

    @property
    def ready(self) -> bool:
        return f"noeta {self.role} ready" in self.log.read_text()

    def kill(self) -> None:
        self.process.kill()
        self.process.join()

    async def freeze(self, seconds: float) -> None:
        process = self.process
        os.kill(process.pid, signal.SIGSTOP)
        try:
            await asyncio.sleep(seconds)
        finally:
            if process.is_alive():
                os.kill(process.pid, signal.SIGCONT)


class Cluster(Servers):
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self.token = secrets.token_hex(16)
        self.effects = Journal(folder / "effects.jsonl")
        self.members: dict[str, Member] = {}
        # The logs of the processes that ended without being killed.
        self.exits: list[Path] = []
        self.refused_starts: Counter[str] = Counter()

    async def open(self, database: str, lease: float) -> None:
        _FORKS.set_forkserver_preload(_PRELOADED)
        shared = database == "postgres"
        self.url = await self.start_postgres() if shared else f"sqlite:///{self.folder / 'noeta.db'}"
        self.addresses = [f"{LOOPBACK}:{port}" for port in free_ports(2 if shared else 1)]
        for number, address in enumerate(self.addresses):
            flags = [f"--listen={address}", f"--db={self.url}", f"--lease={lease}", "--http=off"]
            await self._add(f"store-{number}", ["store", *flags])
        for number in range(2):
            address = self.addresses[number % len(self.addresses)]
            await self._add(f"runner-{number}", ["runner", "chaos.app", f"--store={address}"])

    async def _add(self, name: str, arguments: list[str]) -> None:
        logs = self.folder / "logs"
        logs.mkdir(exist_ok=True)
        environment = {
            "NOETA_HOME": str(self.folder / name),
            "NOETA_TOKEN": self.token,
            EFFECTS_VARIABLE: str(self.effects.path),
        }
        member = self.members[name] = Member(name, arguments, environment, logs)
        self.callback(member.kill)
        await self.until_ready(member)

    def revive(self) -> None:
        """Start again whatever has exited by itself, as a supervisor would."""
        for member in self.members.values():
            if not member.process.is_alive():
                if member.log.read_text().startswith(_REFUSED_STARTS[member.role]):
                    self.refused_starts[member.role] += 1
                else:
                    self.exits.append(member.log)
                member.start()

    def stop_runners(self) -> None:
        for member in self.members.values():
            if member.role == "runner":
                member.kill()

    async def until_ready(self, member: Member) -> None:
        try:
            async with asyncio.timeout(_START_S):
                while not (member.ready and member.process.is_alive()):
                    self.revive()
                    await asyncio.sleep(POLL_S)
        except TimeoutError:
            raise RuntimeError(f"{member.name} did not start: see {member.log.parent}") from None

    async def crash_database(self) -> None:
        """SIGKILL every process of PostgreSQL, and wait until it has recovered from its write-ahead log."""
        server = self._running["postgres"]
        top = psutil.Process(server.pid)
        # Stopped first, so that it starts no process that the list would miss.
        top.suspend()
        for process in (*top.children(), top):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        server.wait()
        probe = [f"{postgres_programs()}/pg_isready", "--quiet", "--dbname", self.url]
        async with asyncio.timeout(_START_S):
            while (await asyncio.to_thread(subprocess.run, probe)).returncode:
                # It refuses to start while a dying process still holds its shared memory.
                if self._running["postgres"].poll() is not None:
                    self.start("postgres", server.args)
                await asyncio.sleep(0.1)
