"""Starts servers as processes, on free loopback ports, and stops them afterwards."""

import asyncio
import os
import shutil
import signal
import socket
import subprocess
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, cast

import psutil

LOOPBACK = "127.0.0.1"
POLL_S = 0.02
# PostgreSQL refuses to run as root.
POSTGRES_USER = "postgres" if os.geteuid() == 0 else None
# Popen's own `user` would fork, which can crash beside gRPC's threads.
AS_POSTGRES = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"] if POSTGRES_USER else []


def free_ports(count: int) -> list[int]:
    return [_reserved_port() for _ in range(count)]


def _reserved_port() -> int:
    """A port left in TIME_WAIT: for a minute the kernel picks it for nobody, but a server may ask for it."""
    with socket.create_server((LOOPBACK, 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return int(listener.getsockname()[1])


def postgres_programs() -> Path | None:
    """The folder that holds initdb. Debian keeps it off PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found).resolve().parent if found else None


class Servers(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, name: str, command: Sequence[object], **options: Any) -> None:
        with open(self.folder / f"{name}.log", "wb") as log:
            process = subprocess.Popen(
                [str(word) for word in command], stdout=log, stderr=log, cwd=self.folder, **options
            )
        self._running[name] = process
        self.callback(_stop, process)

    def restart(self, name: str) -> None:
        process = self._running[name]
        process.kill()
        process.wait()
        self.start(name, cast(Sequence[object], process.args))

    def memory_bytes(self, name: str) -> int:
        """Of the server with its descendants."""
        top, total = psutil.Process(self._running[name].pid), 0
        for member in (top, *top.children(recursive=True)):
            with suppress(psutil.NoSuchProcess):
                total += member.memory_info().rss
        return total

    async def pause(self) -> None:
        """Wait a moment for something to start, and fail with its log if a server has died."""
        for name, process in self._running.items():
            if process.poll() is not None:
                raise RuntimeError(f"{name} exited:\n{(self.folder / f'{name}.log').read_text()[-2000:]}")
        await asyncio.sleep(POLL_S)

    async def until_listening(self, port: int) -> None:
        while True:
            with suppress(ConnectionError), socket.create_connection((LOOPBACK, port)):
                return
            await self.pause()

    async def start_postgres(self) -> str:
        """A new cluster with stock settings, and its URL."""
        programs, data, (port,) = postgres_programs(), self.folder / "postgres", free_ports(1)
        data.mkdir(mode=0o700)
        if POSTGRES_USER:
            self.folder.chmod(0o711)
            shutil.chown(data, POSTGRES_USER)
        initdb = [f"{programs}/initdb", "--username=postgres", "--auth=trust", "--encoding=UTF8", str(data)]
        subprocess.run([*AS_POSTGRES, *initdb], check=True, stdout=subprocess.DEVNULL, cwd=self.folder)
        self.start(
            "postgres",
            [*AS_POSTGRES, f"{programs}/postgres", "-D", data, "-h", LOOPBACK, "-p", port, "-k", ""],
        )
        url = f"postgresql://postgres@{LOOPBACK}:{port}/postgres"
        while subprocess.run([f"{programs}/pg_isready", "--quiet", "--dbname", url]).returncode:
            await self.pause()
        return url

    def pid(self, name: str) -> int:
        return self._running[name].pid

    def cpu_seconds(self) -> Counter[str]:
        """So far, for this process and for each server with its descendants."""
        used: Any = Counter(driver=sum(psutil.Process().cpu_times()[:2]))
        for name, process in self._running.items():
            top = psutil.Process(process.pid)
            for member in (top, *top.children(recursive=True)):
                with suppress(psutil.NoSuchProcess):
                    used[name] += sum(member.cpu_times()[:4])
        return used


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.send_signal(signal.SIGINT)
    try:
        process.wait(3)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
