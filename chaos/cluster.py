"""Stores and runners that can be killed, frozen and started again, and their database."""

import asyncio
import multiprocessing
import os
import secrets
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from chaos.journal import EFFECTS_VARIABLE, PROCESS_VARIABLE, SIGHTINGS_VARIABLE, Journal
from noeta_server.cli import main
from tests.support.servers.launching import LOOPBACK, POLL_S, Servers, free_ports, postgres_programs
from tests.support.servers.proxy import Proxy, open_proxy

# Imports cost a second of CPU a process. The fork server pays once, and never opens a channel.
_FORKS = multiprocessing.get_context("forkserver")
_PRELOADED = [
    "chaos.app",
    "chaos.cluster",
    "encodings.idna",
    "grpc._channel",
    "noeta_server.cli.check.command",
    "noeta_server.cli.check.report",
    "noeta_server.cli.commands",
    "noeta_server.programs.check.checker",
    "noeta_server.process.servers",
    "noeta_server.cli.serve.servers",
    "noeta_server.rpc.server",
    "noeta_server.process.runner",
    "noeta_server.store.db.postgres",
    "noeta_server.store.db.sqlite",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
    "uvloop",
]
_START_S = 60
# A runner whose connection has broken tries again at least this often.
_REDIAL_S = 1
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
        self._starts, self._closed = 0, False
        self.start()

    def start(self) -> None:
        self._starts += 1
        self.label = f"{self.name}.{self._starts}"
        self.log = self._folder / f"{self.label}.log"
        self.log.touch()
        environment = {**self._environment, PROCESS_VARIABLE: self.label}
        self.process = _FORKS.Process(target=_noeta, args=(self._arguments, environment, self.log))
        self.process.start()

    @property
    def ready(self) -> bool:
        return f"noeta {self.role} ready" in self.log.read_text()

    def kill(self) -> None:
        if not self._closed:
            self.process.kill()
            self.process.join()

    async def wait(self) -> int | None:
        """Return the exit code, and free the process's pipes. One that does not end in time is killed."""
        deadline = time.monotonic() + _START_S
        while self.process.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(POLL_S)
        self.kill()
        code = self.process.exitcode
        self.process.close()
        self._closed = True
        return code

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
        self.sightings = Journal(folder / "sightings.jsonl")
        self.grants: dict[tuple[str, int], float] = {}
        self.harms = Journal(folder / "harms.jsonl")
        self.members: dict[str, Member] = {}
        self.runners: list[Member] = []
        # By runner's name: its store, and the proxy that stands between them if there is one.
        self._stores: dict[str, Member] = {}
        self.links: dict[str, Proxy] = {}
        # The logs of the processes that ended without being killed.
        self.exits: list[Path] = []
        self.refused_starts: Counter[str] = Counter()

    async def open_stores(self, database: str, lease: float) -> None:
        self.lease = lease
        _FORKS.set_forkserver_preload(_PRELOADED)
        shared = database == "postgres"
        self.url = await self.start_postgres() if shared else f"sqlite:///{self.folder / 'noeta.db'}"
        self.addresses = [f"{LOOPBACK}:{port}" for port in free_ports(2 if shared else 1)]
        for number, address in enumerate(self.addresses):
            flags = [f"--listen={address}", f"--db={self.url}", f"--lease={lease}", "--http=off"]
            await self._add(f"store-{number}", ["store", *flags], {})

    async def open_links(self, stack: AsyncExitStack) -> None:
        """Give each runner that is yet to start a proxy of its own, which lasts as long as the stack."""
        for name, number in self._places():
            self.links[name] = await stack.enter_async_context(open_proxy(self.addresses[number]))

    async def open_runners(
        self, app: str = "chaos.app", variables: Mapping[str, str] = {}, *, copied_home: bool = False
    ) -> None:
        """With `copied_home`, each starts on a copy of a home that a runner has used, as from an image."""
        image = self.folder / "runner-image"
        if copied_home:
            await self._add(image.name, ["runner", app, f"--store={self.addresses[0]}"], variables)
            first = self.members.pop(image.name)
            first.process.terminate()
            await asyncio.to_thread(first.process.join, _START_S)
            image.mkdir(exist_ok=True)
        for name, number in self._places():
            if copied_home:
                shutil.copytree(image, self.folder / name)
            address = self.links[name].address if self.links else self.addresses[number]
            await self.add_runner(name, app, address, variables)
            self._stores[name] = self.members[f"store-{number}"]

    async def add_runner(self, name: str, app: str, address: str, variables: Mapping[str, str]) -> None:
        await self._add(name, ["runner", app, f"--store={address}"], variables)
        self.runners.append(self.members[name])

    async def retire(self, runner: Member) -> None:
        """SIGTERM it, as a deploy does, and wait until it has drained."""
        self.runners.remove(self.members.pop(runner.name))
        runner.process.terminate()
        if await runner.wait():
            self.exits.append(runner.log)

    def _places(self) -> list[tuple[str, int]]:
        """Each runner's name, and the number of its store."""
        return [(f"runner-{number}", number % len(self.addresses)) for number in range(2)]

    async def _add(self, name: str, arguments: list[str], variables: Mapping[str, str]) -> None:
        member = self.members[name] = self.start_command(name, arguments, variables)
        await self.until_ready(member)

    def start_command(self, name: str, arguments: list[str], variables: Mapping[str, str]) -> Member:
        logs = self.folder / "logs"
        logs.mkdir(exist_ok=True)
        environment = {
            "NOETA_HOME": str(self.folder / name),
            "NOETA_TOKEN": self.token,
            EFFECTS_VARIABLE: str(self.effects.path),
            SIGHTINGS_VARIABLE: str(self.sightings.path),
            **variables,
        }
        member = Member(name, arguments, environment, logs)
        self.callback(member.kill)
        return member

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
        for runner in self.runners:
            runner.kill()

    @contextmanager
    def keeping_away(self, runners: Sequence[Member], *, redial: bool = False) -> Iterator[None]:
        """Record that these runners cannot reach a working store until the block ends."""
        began, labels = time.time(), {runner.label for runner in runners}
        try:
            yield
        finally:
            until = time.time() + (_REDIAL_S if redial else 0)
            for label in labels | {runner.label for runner in runners}:
                self.harms.add("away", process=label, at=began, until=until)

    def _dependents(self, member: Member) -> list[Member]:
        return [runner for runner in self.runners if member in (runner, self._stores[runner.name])]

    async def freeze(self, member: Member, seconds: float) -> None:
        with self.keeping_away(self._dependents(member)):
            await member.freeze(seconds)

    async def restart(self, member: Member) -> None:
        """SIGKILL it, and wait until its successor is ready."""
        if member.role == "runner":
            now = time.time()
            self.harms.add("killed", process=member.label, at=now, until=now)
        with self.keeping_away(self._dependents(member) if member.role == "store" else [], redial=True):
            member.kill()
            member.start()
            await self.until_ready(member)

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
