"""LangChain's `create_agent` on Restate, through `RestateMiddleware`. With only a port, this is the worker.

That adapter does not record a tool by itself, so the tool runs a step, as its documentation says to.
"""

import sys
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import restate
import uvloop
from restate.ext.langchain import RestateMiddleware, restate_context

from benchmarks.on_restate import connect, serve_worker
from benchmarks.streaming import workload
from benchmarks.streaming.driver import Load, Subject, drive
from benchmarks.streaming.frameworks import collect_garbage_as_noeta_does
from benchmarks.streaming.frameworks.langgraph import build, stream
from tests.support.servers.launching import Servers, free_ports


async def work() -> str:
    """Do one piece of work."""
    return await restate_context().run_typed("work", workload.work)


def _workflow() -> restate.Workflow:
    agent, workflow = build(work, middleware=[RestateMiddleware()]), restate.Workflow("Agent")

    collect_garbage_as_noeta_does()

    @workflow.main()
    async def converse(ctx: restate.WorkflowContext, task: dict) -> str:
        try:
            workload.check_pieces(await stream(agent, task["opening"]), task["calls"])
        except RuntimeError as error:
            # Restate would try any other error again without end.
            raise restate.TerminalError(str(error)) from error
        return workload.REPLY

    return workflow


@asynccontextmanager
async def restate_system(servers: Servers, load: Load) -> AsyncIterator[Subject]:
    [endpoint] = free_ports(1)
    servers.start("worker", [sys.executable, "-m", __spec__.name, endpoint])
    async with connect(servers, endpoint) as ingress:

        async def converse() -> None:
            task = {"opening": workload.OPENING, "calls": load.rounds + 1}
            await ingress.post(f"/Agent/{uuid.uuid4().hex}/converse", task)

        yield Subject(converse, ("server", "worker"))


if __name__ == "__main__":
    uvloop.run(serve_worker(int(sys.argv[1]), _workflow())) if len(sys.argv) == 2 else drive(restate_system)
