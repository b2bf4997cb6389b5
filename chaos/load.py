"""A steady stream of jobs through the public client, with a journal of all that a store acknowledged."""

import asyncio
import hashlib
import itertools
import random
from collections.abc import Awaitable, Sequence
from contextlib import aclosing, suppress

from chaos.journal import Journal
from noeta_client import Client, NotBlocked, RequestClosed, TaskEnded
from noeta_client import v1 as pb

AGENTS = ("worker", "desk", "lead", "chat", "pipeline")
_MOST_OPEN_JOBS = 12
_POLL_S = 0.2


def digest(recorded: pb.Recorded) -> str:
    return hashlib.sha256(recorded.SerializeToString(deterministic=True)).hexdigest()[:16]


class Load:
    def __init__(self, clients: Sequence[Client], journal: Journal, seed: int) -> None:
        self.clients, self._journal, self._random = clients, journal, random.Random(seed)
        self.open: set[asyncio.Task[None]] = set()
        self.finished = 0

    async def run(self, rate: float) -> None:
        """Start `rate` jobs a second until cancelled. The jobs go on."""
        for number in itertools.count():
            if len(self.open) < _MOST_OPEN_JOBS:
                agent = self._random.choice(AGENTS)
                self.start(agent, f"{agent}-{number}")
            await asyncio.sleep(1 / rate)

    def start(self, agent: str, name: str) -> None:
        writer, reader = self._random.choices(self.clients, k=2)
        job = asyncio.create_task(self._job(writer, reader, agent, name))
        self.open.add(job)
        job.add_done_callback(self.open.discard)

    async def drain(self, seconds: float) -> None:
        """Wait at most so long for every task to end, even a child that has outlived its parent."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while self.open or await self.clients[0].tasks(statuses=("ready", "running", "waiting")):
                    await self._resume_suspects()
                    await asyncio.sleep(_POLL_S)
        for job in self.open:
            job.cancel()
        await asyncio.gather(*self.open, return_exceptions=True)

    async def _resume_suspects(self) -> None:
        """Resume the tasks that lost too many runners, as an operator would once the trouble has passed."""
        client = self.clients[0]
        for task in await client.tasks(blocked=True):
            if task.blocked.cause == pb.BLOCK_CAUSE_RESTART_LIMIT:
                with suppress(NotBlocked, TaskEnded):
                    await client.resume(task.id)

    async def _job(self, writer: Client, reader: Client, agent: str, name: str) -> None:
        try:
            task_id = await writer.create(agent, name, config={"one_shot": agent != "chat"})
            self._journal.add("create", task=task_id, name=name)
            await asyncio.gather(self._watch(reader, task_id), self._post(writer, agent, task_id, name))
            self.finished += 1
        except asyncio.CancelledError:
            self._journal.add("unfinished", name=name)
            raise
        except Exception as error:
            self._journal.add("error", name=name, error=repr(error))

    async def _watch(self, client: Client, task_id: str) -> None:
        async for recorded in client.watch(task_id):
            self._journal.add("event", task=task_id, seq=recorded.seq, digest=digest(recorded))

    async def _post(self, client: Client, agent: str, task_id: str, name: str) -> None:
        async def post(mark: str, sent: Awaitable[pb.Accepted]) -> None:
            self._journal.add("post", task=task_id, seq=(await sent).inbox_seq, mark=mark)

        # The checks judge every ending.
        with suppress(TaskEnded, RequestClosed):
            if agent == "desk":
                while (outcome := await client.wait(task_id)).blocked is not None and not outcome.pending:
                    await asyncio.sleep(_POLL_S)
                for request in outcome.pending:
                    await post(request.request_id, client.answer(task_id, request.request_id, "allow"))
            elif agent == "pipeline":
                await post(f"<{name} go>", client.signal(task_id, "go", f"<{name} go>"))
            elif agent == "quitter":
                async with aclosing(client.watch(task_id)) as events:
                    async for recorded in events:
                        if recorded.event.HasField("tool_started"):
                            break
                await post(f"<{name} leaves>", client.cancel(task_id, f"<{name} leaves>"))
            elif agent == "chat":
                for number, when in enumerate(("now", "next_turn", "next_turn")):
                    text = f"<{name} says {number}>"
                    await post(text, client.send(task_id, text, when=when))
                    if number:
                        await client.wait(task_id)
                await post(f"<{name} leaves>", client.cancel(task_id, f"<{name} leaves>"))
