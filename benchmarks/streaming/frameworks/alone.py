"""A framework by itself, in this process. It stores nothing."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.streaming.driver import Load, Subject, drive
from benchmarks.streaming.frameworks import collect_garbage_as_noeta_does, module_of
from benchmarks.streaming.workload import OPENING, check_pieces
from tests.support.servers.launching import Servers


@asynccontextmanager
async def alone(servers: Servers, load: Load) -> AsyncIterator[Subject]:
    framework = module_of(load.api)
    agent = framework.build()
    collect_garbage_as_noeta_does()

    async def converse() -> None:
        check_pieces(await framework.stream(agent, OPENING), load.rounds + 1)

    yield Subject(converse)


if __name__ == "__main__":
    drive(alone)
