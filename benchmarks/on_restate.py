"""Restate: a workflow for each task and a `ctx.run` for each step, served from this process.

It is set up for speed: one partition, and Granian as the HTTP/2 server.
"""

import asyncio
import os
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiohttp
import restate
from granian.server.embed.asyncio import Server

from benchmarks import workload
from benchmarks.driver import RunTask, drive
from benchmarks.servers import LOOPBACK, Servers, free_ports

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

agent = restate.Workflow("Agent")


# The SDK would send a plain function to a thread.
async def model_step(history: list, rounds: int) -> dict:
    return workload.model_step(history, rounds)


async def tool_step(call: str) -> dict:
    return workload.tool_step(call)


@agent.main()
async def converse(ctx: restate.WorkflowContext, task: dict) -> int:
    history = [task["opening"]]
    while True:
        history.append(await ctx.run_typed("model", model_step, history=history, rounds=task["rounds"]))
        if not (call := history[-1]["call"]):
            return len(history)
        history.append(await ctx.run_typed("tool", tool_step, call=call))


@asynccontextmanager
async def restate_system(servers: Servers, database: str) -> AsyncIterator[RunTask]:
    node, ingress, admin, endpoint = free_ports(4)
    config = servers.folder / "restate.toml"
    config.write_text(_CONFIG.format(host=LOOPBACK, node=node, ingress=ingress, admin=admin))
    servers.start("server", [os.environ["BENCH_RESTATE_SERVER"], "--no-logo", "--config-file", config])
    worker = Server(restate.app([agent]), LOOPBACK, endpoint, interface="asginl", log_enabled=False)
    serving = asyncio.create_task(worker.serve())
    for port in (ingress, admin, endpoint):
        await servers.until_listening(port)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:

        async def post(port: int, path: str, body: object) -> Any:
            async with http.post(f"http://{LOOPBACK}:{port}/{path}", json=body) as response:
                if not response.ok:
                    raise RuntimeError(f"{path}: {await response.text()}")
                return await response.json(content_type=None)

        async def run_task(rounds: int) -> int:
            task = {"opening": workload.opening(), "rounds": rounds}
            return await post(ingress, f"Agent/{uuid.uuid4().hex}/converse", task)

        # Leader election and the spread of a deployment both go on after their ports answer.
        await asyncio.sleep(2)
        await post(admin, "deployments", {"uri": f"http://{LOOPBACK}:{endpoint}"})
        await asyncio.sleep(0.5)
        yield run_task
    worker.stop()
    serving.cancel()


if __name__ == "__main__":
    drive(restate_system)
