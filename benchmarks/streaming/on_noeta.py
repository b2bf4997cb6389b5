"""Noeta through its public client. With `watched` as the last argument, every task has a live watcher."""

import math
import os
import sys
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from benchmarks.on_noeta import NOETA, start_store
from benchmarks.streaming.driver import Load, Subject, drive
from benchmarks.streaming.workload import MODELS, OPENING, check
from noeta_client import Client
from noeta_client import v1 as pb
from noeta_client.connection import aio_channel, find_target
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub
from noeta_server.defaults import CONCURRENCY
from tests.support.servers.launching import Servers


@asynccontextmanager
async def noeta(servers: Servers, load: Load) -> AsyncIterator[Subject]:
    await start_store(servers)
    processes = f"--processes={math.ceil(load.agents / CONCURRENCY)}"
    app = (
        "benchmarks.streaming.noeta_app"
        if load.api in MODELS
        else "benchmarks.streaming.frameworks.noeta_app"
    )
    servers.start(
        "runner", [*NOETA, "runner", app, processes], env=os.environ | {"BENCH_FRAMEWORK": load.api}
    )
    calls = load.rounds + 1

    counts: Counter[str] = Counter()

    async with Client() as client, aio_channel(target := find_target()) as channel:
        stub = StoreServiceStub(channel)

        async def converse() -> None:
            outcome = await client.run(load.api, OPENING)
            check([outcome.answer or str(outcome.error)], 1)
            task_ids.append(outcome.task_id)

        async def converse_watched() -> None:
            # One call creates the task and follows it, so no reply is over unseen.
            request = pb.CreateRequest(agent=load.api, text=OPENING, follow=pb.FOLLOW_EVENTS, live_text=True)
            texts: dict[int, str] = defaultdict(str)
            async for update in stub.Create(request, metadata=target.metadata):
                if piece := update.live_text.text:
                    texts[update.live_text.seq] += piece
                    counts["updates"] += 1
            check(list(texts.values()), calls)

        task_ids: list[str] = []
        while not await client.agents():
            await servers.pause()
        watched = sys.argv[-1] == "watched"
        yield Subject(converse_watched if watched else converse, ("store", "runner"), counts)
        # An outcome has only the last reply. The others are read once the measurement is over.
        for task_id in task_ids if calls > 1 else ():
            events = [each.event for each in await client.events(task_id)]
            replies = [each.model_replied.response for each in events if each.HasField("model_replied")]
            check([reply.message.content[0].text for reply in replies], calls)


if __name__ == "__main__":
    drive(noeta)
