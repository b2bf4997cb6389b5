"""The features that are timed, and how each interface asks for them."""

import asyncio
import io
import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from benchmarks.workload import noise
from noeta_client import Client

APP = "benchmarks.interfaces.app"
# It has only the runs that `noeta check` is timed on.
CHECKED_QUEUE = "checked"
SECRET = "not-a-real-key"


@dataclass
class Use:
    """One use of a feature: as a call on either client, as an HTTP request, and as a command."""

    call: Callable[[Any], Any] | None
    http: tuple[str, str, object] | None = None
    command: list[str] | None = None
    # In place of `http`, the path of a bulk request, which is sent once for each page.
    bulk: str = ""


class Features:
    """Each method prepares one use at a size. Whatever can be shared between uses is made once."""

    def __init__(self, client: Client, folder: Path) -> None:
        self._client, self._folder = client, folder
        self._made: dict[tuple[str, int], str] = {}

    async def _finished(self, agent: str, size: int) -> str:
        if (agent, size) not in self._made:
            outcome = await self._client.run(agent, f"{size} ", config={"max_turns": size + 1})
            self._made[agent, size] = outcome.task_id
        return self._made[agent, size]

    async def create(self, size: int) -> Use:
        text = noise(size)
        body = {"agent": "bench", "input": text, "queue": "none"}
        return Use(lambda client: client.create("bench", text, queue="none"), ("POST", "/v1/tasks", body))

    async def post(self, size: int) -> Use:
        id, text = await self._client.create("bench", queue="none"), noise(size)
        body = {"kind": "message", "message": {"role": "user", "content": [{"type": "text", "text": text}]}}
        return Use(
            lambda client: client.send(id, text), ("POST", f"/v1/tasks/{id}/inbox", body), ["send", id, text]
        )

    async def tasks(self, size: int) -> Use:
        await self._finished("wave", size)
        http = "GET", f"/v1/tasks?page_size={size}", None
        return Use(lambda client: client.tasks(limit=size), http, ["tasks", "--json", f"--limit={size}"])

    async def pending(self, size: int) -> Use:
        more = size - len(await self._client.pending())
        await asyncio.gather(*(self._client.run("parked", "Go") for _ in range(more)))
        return Use(
            lambda client: client.pending(),
            ("GET", f"/v1/pending?page_size={size}", None),
            ["pending", "--json"],
        )

    async def events(self, size: int) -> Use:
        id = await self._finished("bench", size // 4)
        return Use(
            lambda client: client.events(id),
            ("GET", f"/v1/tasks/{id}/events", None),
            ["events", id, "--json"],
        )

    async def fork(self, size: int) -> Use:
        id = await self._finished("bench", size // 4)
        return Use(lambda client: client.fork(id), ("POST", f"/v1/tasks/{id}/fork", {}), ["fork", id])

    async def put_blob(self, size: int) -> Use:
        data = os.urandom(size)
        return Use(lambda client: client.put_blob(data))

    async def get_blob(self, size: int) -> Use:
        id = await self._client.put_blob(bytes(size))
        return Use(lambda client: client.get_blob(id), ("GET", f"/v1/blobs/{id}", None))

    async def export(self, size: int) -> Use:
        id = await self._finished("wave", size)
        return Use(lambda client: client.export(id), None, ["export", id])

    async def _exported(self, size: int) -> tuple[str, Path]:
        id, path = await self._finished("wave", size), self._folder / f"{size}.jsonl"
        if not path.exists():
            path.write_bytes(b"".join([chunk async for chunk in self._client.export(id)]))
        return id, path

    async def import_(self, size: int) -> Use:
        id, path = await self._exported(size)
        await self._client.delete(id)
        return Use(
            lambda client: client.import_file(io.BytesIO(path.read_bytes())), None, ["import", str(path)]
        )

    async def delete(self, size: int) -> Use:
        id, path = await self._exported(size)
        await self._client.import_file(io.BytesIO(path.read_bytes()))
        return Use(lambda client: client.delete(id), None, ["delete", id])

    async def verify(self, size: int) -> Use:
        id = await self._finished("bench", size // 4)
        return Use(lambda client: client.verify(id), None, ["verify", id])

    async def ask(self, size: int) -> Use:
        id, context, secrets = await self._client.create("bench"), {"notes": noise(size)}, {"key": SECRET}
        options = ["--wait", f"--context={json.dumps(context)}", "--secret-env=key=BENCH_SECRET"]
        return Use(
            lambda client: client.ask(id, "0 ", context=context, secrets=secrets),
            ("POST", f"/v1/tasks/{id}/ask", {"input": "0 ", "context": context, "secrets": secrets}),
            ["send", id, "0 ", *options],
        )

    async def retry(self, size: int) -> Use:
        id = (await self._client.run("failing", str(size))).task_id
        return Use(lambda client: client.retry(id), ("POST", f"/v1/tasks/{id}/retry", None), ["retry", id])

    async def resume(self, size: int) -> Use:
        rounds = size // 5
        config, context = {"max_turns": rounds + 1}, {"rounds": rounds}
        id = await self._client.create(
            "blocking", f"{rounds} ", config=config, context=context, dedupe_key=str(size)
        )
        # Every resume is followed by the same block.
        await self._client.wait(id)
        http = "POST", f"/v1/tasks/{id}/inbox", {"kind": "resume"}
        return Use(lambda client: client.resume(id), http, ["resume", id])

    async def resolve(self, size: int) -> Use:
        id = (await self._client.run("timing_out", str(size))).task_id
        return Use(
            lambda client: client.resolve(id, "charge", happened=False),
            ("POST", f"/v1/tasks/{id}/resolve", {"call_id": "charge", "happened": False}),
            ["resolve", id, "charge", "--not-happened"],
        )

    async def check(self, size: int) -> Use:
        more = size - len(await self._client.tasks(agent="waiting", limit=None))
        await asyncio.gather(*(self._client.run("waiting", "10", queue=CHECKED_QUEUE) for _ in range(more)))
        return Use(None, None, ["check", APP, f"--queue={CHECKED_QUEUE}"])

    async def _customers(self, size: int) -> str:
        """Run a task for each of so many customers. Returns a word that is in their messages and labels."""
        if ("customers", size) not in self._made:
            word = self._made["customers", size] = uuid4().hex
            labels = ({"batch": word, "customer": f"c{number}"} for number in range(size))
            await asyncio.gather(*(self._client.run("bench", f"0 {word}", labels=each) for each in labels))
        return self._made["customers", size]

    async def by_label(self, size: int) -> Use:
        word = await self._customers(size)
        return Use(
            lambda client: client.tasks(labels={"batch": word}, limit=size),
            ("GET", f"/v1/tasks?label=batch={word}&page_size={size}", None),
            ["tasks", "--json", f"--label=batch={word}", f"--limit={size}"],
        )

    async def by_text(self, size: int) -> Use:
        word = await self._customers(size)
        return Use(
            lambda client: client.tasks(text=word, limit=size),
            ("GET", f"/v1/tasks?text={word}&page_size={size}", None),
            ["tasks", "--json", f"--text={word}", f"--limit={size}"],
        )

    async def usage_by(self, size: int) -> Use:
        word = await self._customers(size)
        return Use(
            lambda client: client.usage_by("customer", labels={"batch": word}),
            ("GET", f"/v1/usage?by=customer&label=batch={word}", None),
            ["usage", "--json", "--by=customer", f"--label=batch={word}"],
        )

    async def _bulk(self, verb: str, size: int, make: Callable[..., Awaitable[object]]) -> Use:
        labels = {"batch": (word := uuid4().hex)}
        await asyncio.gather(*(make(labels=labels) for _ in range(size)))
        # The runs that an earlier use retried must not be counted in this one.
        while busy := await self._client.tasks(agent="failing", statuses=["ready", "running"], limit=1):
            await self._client.wait(busy[0].id)
        return Use(
            lambda client: getattr(client, f"{verb}_many")(labels=labels),
            command=[verb, "--yes", f"--label=batch={word}"],
            bulk=f"/v1/bulk/{verb}?label=batch={word}",
        )

    async def cancel_many(self, size: int) -> Use:
        return await self._bulk("cancel", size, partial(self._client.create, "bench"))

    async def retry_many(self, size: int) -> Use:
        return await self._bulk("retry", size, partial(self._client.run, "failing", "0"))

    async def delete_many(self, size: int) -> Use:
        return await self._bulk("delete", size, partial(self._client.run, "bench", "0 "))


# The smaller size of each, and its unit.
SIZES = {
    "create": (10_000, "bytes"),
    "post": (10_000, "bytes"),
    "tasks": (20, "tasks"),
    "pending": (20, "requests"),
    "events": (100, "events"),
    "fork": (100, "events"),
    "verify": (100, "events"),
    "put_blob": (1_000_000, "bytes"),
    "get_blob": (1_000_000, "bytes"),
    "export": (20, "tasks"),
    "import_": (20, "tasks"),
    "delete": (20, "tasks"),
    "ask": (5_000, "bytes of context"),
    "retry": (50, "steps"),
    "resume": (100, "events"),
    "resolve": (50, "steps"),
    "check": (20, "open runs"),
    "by_label": (50, "tasks"),
    "by_text": (50, "tasks"),
    "usage_by": (50, "tasks"),
    "cancel_many": (50, "tasks"),
    "retry_many": (20, "tasks"),
    "delete_many": (50, "tasks"),
}
