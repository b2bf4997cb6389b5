"""Notifications between stores that share a PostgreSQL database.

They are only hints: polling finds whatever a lost one would have said.
"""

import asyncio
import base64
import logging
import secrets
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Self

import msgspec
from sqlalchemy import func, select

from noeta_client.errors import NoetaError
from noeta_server.background import cancel_and_wait
from noeta_server.store.db.statements import Statement, arg
from noeta_server.store.janitor import Janitor
from noeta_server.store.txn.rows import Name, TaskRow
from noeta_server.store.txn.wakeups import Wakeups
from noeta_server.store.txn.writer import Writer

if TYPE_CHECKING:
    from noeta_server.store.db.postgres import Postgres

log = logging.getLogger(__name__)

_CHANNEL = "noeta"
_NOTIFY = Statement(select(func.pg_notify(_CHANNEL, arg(0))))
# NOTIFY takes a lock on the whole database, so it is sent after the commit, and for many commits at once.
_NOTIFY_S = 0.01
# PostgreSQL limits a payload to 8,000 bytes. This is the size before base64, with room to spare.
_PAYLOAD_BYTES = 5_000
# How often followers are polled while no notification can arrive.
_DEAF_POLL_S = 0.1


class _Hint(msgspec.Struct, array_like=True):
    sender: str
    # Some task became ready.
    ready: bool
    tasks: list[Name]
    # Runners that hold a task with new inbox items.
    runners: list[Name]


class Replicas:
    def __init__(self, database: "Postgres", writer: Writer, janitor: Janitor, wakeups: Wakeups) -> None:
        self._database, self._writer, self._janitor, self._wakeups = database, writer, janitor, wakeups
        self._id = secrets.token_hex(4)
        self._ready = False
        self._tasks: set[Name] = set()
        self._runners: set[Name] = set()
        self._unsent = asyncio.Event()
        self._heard_tasks: set[Name] = set()
        self._heard_runners: set[Name] = set()
        self._heard = asyncio.Event()
        self._listening = False

    async def __aenter__(self) -> Self:
        self._wakeups.relay = self._relay
        jobs = [self._notify, self._catch_up] + ([] if self._database.pooled else [self._listen])
        self._jobs = [asyncio.create_task(forever(job)) for job in jobs]
        return self

    async def __aexit__(self, *_: object) -> None:
        await cancel_and_wait(self._jobs)

    def _relay(self, changed: Collection[TaskRow], posted: Collection[TaskRow], ready: bool) -> None:
        self._ready |= ready
        for task in changed:
            self._tasks.add((task.namespace, task.id))
            if task.may_need_person:
                self._tasks.update((task.namespace, ancestor) for ancestor in task.ancestors())
        self._runners.update((task.namespace, task.runner_id or "") for task in posted)
        if changed:
            self._unsent.set()

    async def _notify(self) -> None:
        await self._unsent.wait()
        self._unsent.clear()
        hints = [_Hint(self._id, self._ready, names, []) for names in _pack(self._tasks)]
        hints += [_Hint(self._id, False, [], names) for names in _pack(self._runners)]
        self._ready, self._tasks, self._runners = False, set(), set()
        payloads = [base64.b64encode(msgspec.msgpack.encode(hint)).decode() for hint in hints]
        send = _NOTIFY.autocommit if self._database.autocommits else _NOTIFY.rows
        await self._database.write_aside(lambda db: [send(db, each) for each in payloads])
        await asyncio.sleep(_NOTIFY_S)

    async def _listen(self) -> None:
        try:
            await self._database.listen(_CHANNEL, self._hear, lambda: setattr(self, "_listening", True))
        finally:
            self._listening = False
            self._heard.set()

    def _hear(self, payload: str) -> None:
        with suppress(ValueError):  # Another program, or a later release, may use the channel.
            hint = msgspec.msgpack.decode(base64.b64decode(payload), type=_Hint)
            if hint.sender != self._id:
                if hint.ready:
                    self._writer.look_for_work()
                self._heard_tasks.update(self._wakeups.followers.keys() & hint.tasks)
                self._heard_runners.update(self._wakeups.runners.keys() & hint.runners)
                self._heard.set()

    async def _catch_up(self) -> None:
        if self._listening:
            await self._heard.wait()
            self._heard.clear()
            tasks, runners, self._heard_tasks, self._heard_runners = (
                self._heard_tasks,
                self._heard_runners,
                set(),
                set(),
            )
            await self._janitor.refresh(tasks, runners)
        else:
            started = time.monotonic()
            await self._janitor.poll()
            # However many followers there are, polling takes at most a fifth of the store's time.
            await asyncio.sleep(max(_DEAF_POLL_S, 4 * (time.monotonic() - started)))


def _pack(names: Collection[Name]) -> Iterator[list[Name]]:
    group: list[Name] = []
    size = 0
    for name in names:
        group.append(name)
        if (size := size + len(name[0].encode()) + len(name[1].encode()) + 8) > _PAYLOAD_BYTES:
            yield group
            group, size = [], 0
    if group:
        yield group


async def forever(job: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await job()
        except Exception as error:
            log.log(
                logging.DEBUG if isinstance(error, NoetaError) else logging.ERROR,
                "A hint was lost",
                exc_info=True,
            )
            await asyncio.sleep(_DEAF_POLL_S * 5)
