"""Noeta as a generated client sees it: one Create call for each task."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from benchmarks.driver import Subject, drive
from benchmarks.on_noeta import conversation_length, noeta, opening
from noeta_client import Outcome
from noeta_client import v1 as pb
from noeta_client.connection import aio_channel, find_target
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub
from tests.support.servers.launching import Servers


@asynccontextmanager
async def stubs(servers: Servers, database: str) -> AsyncIterator[Subject]:
    async with noeta(servers, database) as subject, aio_channel(target := find_target()) as channel:
        create = StoreServiceStub(channel).Create

        async def run(rounds: int) -> int:
            request = pb.CreateRequest(
                agent="bench",
                text=opening(rounds),
                config=pb.TaskConfig(one_shot=True, max_turns=rounds + 1),
                request_id=uuid.uuid4().hex,
                follow=pb.FOLLOW_OUTCOME,
            )
            responses = [response async for response in create(request, metadata=target.metadata)]
            return conversation_length(Outcome.from_message(responses[-1].outcome))

        yield replace(subject, run=run)


if __name__ == "__main__":
    drive(stubs)
