"""Time each feature through each interface that offers it, at a small size and at ten times that."""

import asyncio
import inspect
import io
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
import uvloop

from benchmarks.on_noeta import NOETA, start_store
from benchmarks.systems import ROOT
from benchmarks.workload import noise
from noeta_client import Client, SyncClient
from noeta_client.connection import find_target
from tests.support.servers.launching import Servers

_REPEATS = 3


@dataclass
class Use:
    """One use of a feature: as a call on either client, as an HTTP request, and as a command."""

    call: Callable[[Any], Any]
    http: tuple[str, str, object] | None = None
    command: list[str] | None = None


class Features:
    """Each method prepares one use at a size. Whatever can be shared between uses is made once."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._made: dict[tuple[str, int], str] = {}

    async def _finished(self, agent: str, size: int) -> str:
        if (agent, size) not in self._made:
            outcome = await self._client.run(agent, f"{size} ", config={"max_turns": size + 1})
            self._made[agent, size] = outcome.task_id
        return self._made[agent, size]

    async def create(self, size: int) -> Use:
        text = noise(size)
        body = {"agent": "bench", "input": text, "queue": "none"}
        return Use(lambda client: client.create("bench", text, queue="none"), ("POST", "/v1/tasks", body))

    async def post(self, size: int) -> Use:
        id, text = await self._client.create("bench", queue="none"), noise(size)
        body = {"kind": "message", "message": {"role": "user", "content": [{"type": "text", "text": text}]}}
        return Use(
            lambda client: client.send(id, text), ("POST", f"/v1/tasks/{id}/inbox", body), ["send", id, text]
        )

    async def tasks(self, size: int) -> Use:
        await self._finished("wave", size)
        http = "GET", f"/v1/tasks?page_size={size}", None
        return Use(lambda client: client.tasks(limit=size), http, ["tasks", "--json", f"--limit={size}"])

    async def pending(self, size: int) -> Use:
        more = size - len(await self._client.pending())
        await asyncio.gather(*(self._client.run("parked", "Go") for _ in range(more)))
        return Use(
            lambda client: client.pending(),
            ("GET", f"/v1/pending?page_size={size}", None),
            ["pending", "--json"],
        )

    async def events(self, size: int) -> Use:
        id = await self._finished("bench", size // 4)
        return Use(
            lambda client: client.events(id),
            ("GET", f"/v1/tasks/{id}/events", None),
            ["events", id, "--json"],
        )

    async def fork(self, size: int) -> Use:
        id = await self._finished("bench", size // 4)
        return Use(lambda client: client.fork(id), ("POST", f"/v1/tasks/{id}/fork", {}), ["fork", id])

    async def put_blob(self, size: int) -> Use:
        data = os.urandom(size)
        return Use(lambda client: client.put_blob(data))

    async def get_blob(self, size: int) -> Use:
        id = await self._client.put_blob(bytes(size))
        return Use(lambda client: client.get_blob(id), ("GET", f"/v1/blobs/{id}", None))

    async def export(self, size: int) -> Use:
        id = await self._finished("wave", size)
        return Use(lambda client: client.export(id), None, ["export", id])

    async def _exported(self, size: int) -> tuple[str, Path]:
        id, path = await self._finished("wave", size), self._folder / f"{size}.jsonl"
        if not path.exists():
            path.write_bytes(b"".join([chunk async for chunk in self._client.export(id)]))
        return id, path

    async def import_(self, size: int) -> Use:
        id, path = await self._exported(size)
        await self._client.delete(id)
        return Use(
            lambda client: client.import_file(io.BytesIO(path.read_bytes())), None, ["import", str(path)]
        )

    async def delete(self, size: int) -> Use:
        id, path = await self._exported(size)
        await self._client.import_file(io.BytesIO(path.read_bytes()))
        return Use(lambda client: client.delete(id), None, ["delete", id])

    async def verify(self, size: int) -> Use:
        id = await self._finished("bench", size // 4)
        return Use(lambda client: client.verify(id), None, ["verify", id])


# The smaller size of each, and its unit.
SIZES = {
    "create": (10_000, "bytes"),
    "post": (10_000, "bytes"),
    "tasks": (20, "tasks"),
    "pending": (20, "requests"),
    "events": (100, "events"),
    "fork": (100, "events"),
    "verify": (100, "events"),
    "put_blob": (1_000_000, "bytes"),
    "get_blob": (1_000_000, "bytes"),
    "export": (20, "tasks"),
    "import_": (20, "tasks"),
    "delete": (20, "tasks"),
}
# Returns whether the interface offers the feature.
Interface = Callable[[Use], Awaitable[bool]]


def _interfaces(client: Client, sync: SyncClient, web: httpx2.AsyncClient) -> dict[str, Interface]:
    async def aio(use: Use) -> bool:
        result = use.call(client)
        if inspect.isawaitable(result):
            await result
        else:
            async for _ in result:
                pass
        return True

    async def blocking(use: Use) -> bool:
        if inspect.isgenerator(result := use.call(sync)):
            list(result)
        return True

    async def http(use: Use) -> bool:
        if use.http:
            (await web.request(use.http[0], use.http[1], json=use.http[2])).raise_for_status()
        return bool(use.http)

    async def command(use: Use) -> bool:
        if use.command:
            process = await asyncio.create_subprocess_exec(*NOETA, *use.command, stdout=-1, stderr=-1)
            _, errors = await process.communicate()
            if process.returncode:
                raise RuntimeError(errors.decode())
        return bool(use.command)

    return {"Client": aio, "SyncClient": blocking, "HTTP": http, "Command": command}


async def _milliseconds(prepare: Callable[[int], Awaitable[Use]], size: int, interface: Interface) -> str:
    times = []
    for _ in range(_REPEATS):
        use, began = await prepare(size), time.perf_counter()
        if not await interface(use):
            return ""
        times.append((time.perf_counter() - began) * 1000)
    return f"{statistics.median(times):,.0f}"


async def main(names: list[str]) -> None:
    os.environ["PYTHONPATH"] = str(ROOT)
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        await start_store(servers)
        servers.start("runner", [*NOETA, "runner", "benchmarks.noeta_app"])
        async with Client() as client:
            while not await client.agents():
                await servers.pause()
            options: Any = {
                "base_url": f"http://{os.environ['NOETA_HTTP']}",
                "headers": dict(find_target().metadata),
            }
            async with httpx2.AsyncClient(**options, trust_env=False) as web:
                with SyncClient() as sync:
                    await _report(Features(client, Path(folder)), _interfaces(client, sync, web), names)


async def _report(features: Features, interfaces: dict[str, Interface], names: list[str]) -> None:
    print(f"| Feature | Sizes | {' | '.join(interfaces)} |")
    for name in names or SIZES:
        size, unit = SIZES[name]
        small, large = [
            [
                await _milliseconds(getattr(features, name), each, interface)
                for interface in interfaces.values()
            ]
            for each in (size, size * 10)
        ]
        cells = [low and f"{low}, {high}" for low, high in zip(small, large, strict=True)]
        print(f"| {name.strip('_')} | {size:,}, {size * 10:,} {unit} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1:]))
