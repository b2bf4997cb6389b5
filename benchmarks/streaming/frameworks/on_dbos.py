"""Pydantic AI on DBOS and PostgreSQL, through `DBOSDurability`, in this process.

That adapter does not record a tool by itself, so the tool is made a step, as its documentation says to.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from dbos import DBOS
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.on_dbos import configure
from benchmarks.streaming.driver import Load, Subject, drive
from benchmarks.streaming.frameworks import collect_garbage_as_noeta_does
from benchmarks.streaming.frameworks.pydantic_ai import build, collect
from benchmarks.streaming.workload import OPENING, check_pieces, work
from tests.support.servers.launching import Servers


@asynccontextmanager
async def dbos_system(servers: Servers, load: Load) -> AsyncIterator[Subject]:
    configure(await servers.start_postgres())
    agent = build(DBOS.step()(work), capabilities=[DBOSDurability(event_stream_handler=collect)])

    @DBOS.workflow()
    async def run(opening: str) -> str:
        pieces: list[str] = []
        result = await agent.run(opening, deps=pieces)
        check_pieces(pieces, load.rounds + 1)
        return result.output

    async def converse() -> None:
        await run(OPENING)

    DBOS.launch()
    collect_garbage_as_noeta_does()
    try:
        yield Subject(converse, ("driver", "postgres"))
    finally:
        DBOS.destroy()


if __name__ == "__main__":
    drive(dbos_system)
