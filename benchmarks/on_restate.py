"""Restate: a workflow for each task and a `ctx.run` for each step, served from this process.

It is set up for speed: one partition, Granian as the HTTP/2 server, and connections opened beforehand.
"""

import asyncio
import os
import sys
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, NamedTuple

import aiohttp
import restate
import uvloop
from granian.server.embed.asyncio import Server

from benchmarks import workload
from benchmarks.driver import Subject, drive
from tests.support.servers.launching import LOOPBACK, Servers, free_ports

_CONFIG = """
base-dir = "data"
log-filter = "warn"
disable-telemetry = true
default-num-partitions = 1
listen-mode = "tcp"
advertised-host = "{host}"
bind-ip = "{host}"
bind-port = {node}
ingress.bind-address = "{host}:{ingress}"
admin.bind-address = "{host}:{admin}"
admin.disable-web-ui = true
"""

# Tasks beyond this number wait in the driver for a free connection.
_CONNECTIONS = 256
# The ingress's listen queue holds 128 connections.
_OPENED_TOGETHER = 32

agent, parked = restate.Workflow("Agent"), restate.Workflow("Parked")


# The SDK would send a plain function to a thread.
async def model_step(history: list, rounds: int) -> dict:
    if workload.JOURNAL:
        await workload.slow_step()
    return workload.model_step(history, rounds)


async def tool_step(task: str, call: str) -> dict:
    if workload.JOURNAL:
        await workload.slow_step(f"{task} {call}")
    return workload.tool_step(call)


@agent.main()
async def converse(ctx: restate.WorkflowContext, task: dict) -> int:
    history = [task["opening"]]
    while True:
        history.append(await ctx.run_typed("model", model_step, history=history, rounds=task["rounds"]))
        if not (call := history[-1]["call"]):
            return len(history)
        history.append(await ctx.run_typed("tool", tool_step, task=ctx.key(), call=call))


async def stamp() -> float:
    return time.monotonic()


@parked.main()
async def wait(ctx: restate.WorkflowContext, _: dict) -> float:
    await ctx.promise("go").value()
    return await ctx.run_typed("stamp", stamp)


@parked.handler()
async def go(ctx: restate.WorkflowSharedContext, _: dict) -> None:
    await ctx.promise("go").resolve(True)


async def serve_worker(port: int, *services: restate.Workflow) -> None:
    worker = Server(restate.app(services), LOOPBACK, port, interface="asginl", log_enabled=False)
    try:
        await worker.serve()
    finally:
        worker.stop()


class Port(NamedTuple):
    """One of the server's HTTP ports."""

    http: aiohttp.ClientSession
    number: int

    def get(self, path: str) -> Any:
        return self.http.get(f"http://{LOOPBACK}:{self.number}{path}")

    async def post(self, path: str, body: object) -> Any:
        async with self.http.post(f"http://{LOOPBACK}:{self.number}{path}", json=body) as response:
            if not response.ok:
                raise RuntimeError(f"{path}: {await response.text()}")
            return await response.json(content_type=None)


async def _open_connections(ingress: Port) -> None:
    """Each round uses the connections that are already open, and so opens only a few more."""

    async def ping() -> None:
        async with ingress.get("/restate/health") as response:
            await response.read()

    for count in range(_OPENED_TOGETHER, _CONNECTIONS + 1, _OPENED_TOGETHER):
        await asyncio.gather(*(ping() for _ in range(count)))


@asynccontextmanager
async def connect(servers: Servers, endpoint: int) -> AsyncIterator[Port]:
    """Start a server, register the worker that listens at `endpoint`, and give the server's ingress."""
    node, ingress, admin = free_ports(3)
    config = servers.folder / "restate.toml"
    config.write_text(_CONFIG.format(host=LOOPBACK, node=node, ingress=ingress, admin=admin))
    servers.start("server", [os.environ["BENCH_RESTATE_SERVER"], "--no-logo", "--config-file", config])
    for port in (ingress, admin, endpoint):
        await servers.until_listening(port)

    connector = aiohttp.TCPConnector(limit=_CONNECTIONS, keepalive_timeout=3600)
    async with aiohttp.ClientSession(connector=connector) as http:
        # Leader election and the spread of a deployment both go on after their ports answer.
        await asyncio.sleep(2)
        await Port(http, admin).post("/deployments", {"uri": f"http://{LOOPBACK}:{endpoint}"})
        await asyncio.sleep(0.5)
        await _open_connections(Port(http, ingress))
        yield Port(http, ingress)


@asynccontextmanager
async def restate_system(servers: Servers, database: str) -> AsyncIterator[Subject]:
    [endpoint] = free_ports(1)
    if workload.JOURNAL:  # Only a process of its own can be killed.
        servers.start("worker", [sys.executable, "-m", "benchmarks.on_restate", endpoint])
    else:
        servers.callback(asyncio.create_task(serve_worker(endpoint, agent, parked)).cancel)

    async with connect(servers, endpoint) as ingress:

        async def run_task(rounds: int) -> int:
            task = {"opening": workload.opening(), "rounds": rounds}
            return await ingress.post(f"/Agent/{uuid.uuid4().hex}/converse", task)

        async def park() -> str:
            await ingress.post(f"/Parked/{(key := uuid.uuid4().hex)}/wait/send", {})
            return key

        async def wake(key: str) -> float:
            await ingress.post(f"/Parked/{key}/go", {})
            async with ingress.get(f"/restate/workflow/Parked/{key}/attach") as response:
                return await response.json()

        def disk_bytes() -> int:
            """Its log included."""
            return sum(path.stat().st_size for path in (servers.folder / "data").rglob("*") if path.is_file())

        yield Subject(servers, run_task, park, wake, lambda: servers.restart("worker"), disk_bytes)


if __name__ == "__main__":
    uvloop.run(serve_worker(int(sys.argv[1]), agent, parked)) if len(sys.argv) == 2 else drive(restate_system)
