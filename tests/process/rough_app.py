"""Agents whose tools are hard on the process that runs them."""

import asyncio
import multiprocessing
import os
import socket
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin


def record(name, detail):
    with socket.create_connection(("127.0.0.1", int(os.environ["JOURNAL_PORT"]))) as connection:
        connection.sendall(f"{name} {detail}\n".encode())
        connection.recv(1)


def square(number):
    return number * number


@tool
def in_a_pool(method: str) -> int:
    with multiprocessing.get_context(method).Pool(2) as pool:
        return sum(pool.map(square, range(4)))


@tool
async def in_other_processes() -> int:
    with ProcessPoolExecutor(1) as pool:
        total = await asyncio.get_running_loop().run_in_executor(pool, square, 3)
    child = await asyncio.create_subprocess_exec("sleep", "600")
    child.terminate()
    await child.wait()
    return total + int(subprocess.check_output(["echo", "5"], preexec_fn=os.setsid))


@tool
async def exit_in_a_task() -> None:
    async def leave():
        sys.exit(3)

    asyncio.get_running_loop().call_soon(sys.exit, 4)
    await asyncio.create_task(leave())


@tool(read_only=True)
def crash() -> None:
    record("crash", os.getpid())
    os._exit(9)


@tool(read_only=True)
def look(ctx: ToolContext) -> str:
    record("look", ctx.task_id)
    return "seen"


@tool
def pay(ctx: ToolContext) -> str:
    record("pay", f"{ctx.task_id} {os.getpid()}")
    return "paid"


class Stall(Plugin):
    name = "stall"

    async def before_tool(self, view, call):
        await asyncio.to_thread(record, "stall", view.task_id)


def calling(function, plugins=(), name=None, **arguments):
    model = ScriptedModel([call(function.name, **arguments), "Done."])
    return Agent(name or function.name, model, tools=[function], plugins=plugins)


fork, spawn = (calling(in_a_pool, name=method, method=method) for method in ("fork", "spawn"))
others, exits, crashes, looks, pays = map(calling, (in_other_processes, exit_in_a_task, crash, look, pay))
stalls = calling(pay, [Stall()], "stall")
