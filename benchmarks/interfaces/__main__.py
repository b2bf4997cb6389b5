"""Print the table of docs/performance.md."""

import argparse
import asyncio
import ctypes
import inspect
import os
import resource
import statistics
import tempfile
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import httpx2
import uvloop

from benchmarks.interfaces.features import APP, CHECKED_QUEUE, SECRET, SIZES, Features, Use
from benchmarks.on_noeta import NOETA, start_store
from benchmarks.systems import ROOT
from noeta_client import Client, SyncClient
from noeta_client.connection import find_target
from tests.support.servers.launching import Servers

_REPEATS = 3


# Returns whether the interface offers the feature.
Interface = Callable[[Use], Awaitable[bool]]
Clock = Callable[[], float]


async def _in_pages(web: httpx2.AsyncClient, path: str) -> None:
    query = "dry_run=true"
    while token := (await web.post(f"{path}&{query}")).raise_for_status().json().get("next_page_token"):
        query = urlencode({"page_token": token})


def _interfaces(client: Client, sync: SyncClient, web: httpx2.AsyncClient) -> dict[str, Interface]:
    async def aio(use: Use) -> bool:
        if not use.call:
            return False
        result = use.call(client)
        if inspect.isawaitable(result):
            await result
        else:
            async for _ in result:
                pass
        return True

    async def blocking(use: Use) -> bool:
        if use.call and inspect.isgenerator(result := use.call(sync)):
            list(result)
        return bool(use.call)

    async def http(use: Use) -> bool:
        if use.bulk:
            await _in_pages(web, use.bulk)
        elif use.http:
            (await web.request(use.http[0], use.http[1], json=use.http[2])).raise_for_status()
        return bool(use.http or use.bulk)

    async def command(use: Use) -> bool:
        if use.command:
            process = await asyncio.create_subprocess_exec(*NOETA, *use.command, stdout=-1, stderr=-1)
            _, errors = await process.communicate()
            if process.returncode:
                raise RuntimeError(errors.decode())
        return bool(use.command)

    return {"Client": aio, "SyncClient": blocking, "HTTP": http, "Command": command}


def _cpu_clock(store_pid: int) -> Clock:
    """The CPU time of this process, its finished commands and the store. psutil counts only in hundredths."""
    store = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(store_pid, ctypes.byref(store)):
        raise OSError(error, os.strerror(error))
    return lambda: (
        time.process_time()
        + sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        + time.clock_gettime(store.value)
    )


async def _milliseconds(
    prepare: Callable[[int], Awaitable[Use]], size: int, interface: Interface, clock: Clock
) -> str:
    times = []
    for _ in range(_REPEATS):
        use, began = await prepare(size), clock()
        if not await interface(use):
            return ""
        times.append((clock() - began) * 1000)
    return f"{statistics.median(times):,.0f}"


async def main(names: list[str], cpu: bool) -> None:
    os.environ.update(PYTHONPATH=str(ROOT), BENCH_SECRET=SECRET)
    with tempfile.TemporaryDirectory() as folder, Servers(Path(folder)) as servers:
        await start_store(servers)
        clock = _cpu_clock(servers.pid("store")) if cpu else time.perf_counter
        servers.start("runner", [*NOETA, "runner", APP, "--queue=default", f"--queue={CHECKED_QUEUE}"])
        async with Client() as client:
            while not await client.agents():
                await servers.pause()
            options: Any = {
                "base_url": f"http://{os.environ['NOETA_HTTP']}",
                "headers": dict(find_target().metadata),
            }
            async with httpx2.AsyncClient(**options, trust_env=False, timeout=60) as web:
                with SyncClient() as sync:
                    await _report(
                        Features(client, Path(folder)), _interfaces(client, sync, web), names, clock
                    )


async def _report(
    features: Features, interfaces: dict[str, Interface], names: list[str], clock: Clock
) -> None:
    print(f"| Feature | Sizes | {' | '.join(interfaces)} |")
    for name in names or SIZES:
        size, unit = SIZES[name]
        small, large = [
            [
                await _milliseconds(getattr(features, name), each, interface, clock)
                for interface in interfaces.values()
            ]
            for each in (size, size * 10)
        ]
        cells = [low and f"{low}, {high}" for low, high in zip(small, large, strict=True)]
        print(f"| {name.strip('_')} | {size:,}, {size * 10:,} {unit} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make interfaces ARGS=", description=__doc__)
    parser.add_argument("features", nargs="*", help=f"any of {', '.join(SIZES)}; all, unless given")
    parser.add_argument(
        "--cpu", action="store_true", help="count the caller's and the store's CPU time (Linux)"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.features) - SIZES.keys():
        parser.error(f"there is no feature {min(unknown)!r}")
    uvloop.run(main(arguments.features, arguments.cpu))
