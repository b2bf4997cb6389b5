"""Client: performs the steps of each operation on an asyncio channel."""

import asyncio
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextlib import suppress
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

import grpc

from noeta_client import catalog as catalogs
from noeta_client import v1 as pb
from noeta_client.connection import aio_channel
from noeta_client.connection.tls import Tls
from noeta_client.contract.tracing import with_trace
from noeta_client.operations import activity as totals
from noeta_client.operations import asking, bulk, data, reads, verification, writes
from noeta_client.operations import limits as limiting
from noeta_client.operations import schedules as scheduling
from noeta_client.operations import tokens as access
from noeta_client.operations import webhooks as hooks
from noeta_client.transport import session as steps
from noeta_client.transport.batches import Batches
from noeta_client.transport.session import CONNECT_TIMEOUT_S, RECONNECT_TIMEOUT_S, Session, Steps, Stream
from noeta_client.transport.watchdog import UNGUARDED, Guard, Silence, Watchdog

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Driver:
    """Runs one operation, and owns the call that it has open."""

    __slots__ = ("_batches", "_call", "_guard", "_operation", "_session")

    def __init__(self, session: Session, batches: Batches, operation: Any) -> None:
        self._session = session
        self._batches = batches
        self._operation = operation
        self._call: Any = None
        self._guard = UNGUARDED

    async def advance(self) -> tuple[bool, Any]:
        """Run to the next item or to the end. Returns whether it has ended, and the item or result."""
        try:
            step = next(self._operation)
            while not isinstance(step, steps.Emit):
                try:
                    result = await self._perform(step)
                except grpc.RpcError as failure:
                    step = self._operation.throw(failure)
                else:
                    step = self._operation.send(result)
        except StopIteration as end:
            return True, end.value
        return False, step.item

    async def _perform(self, step: steps.Step) -> Any:
        if isinstance(step, steps.Open) and step.method is self._session.store.Create:
            self._call, self._guard = self._batches.join(step.request), UNGUARDED
            if accepted := await self._call.read():
                return accepted
        if isinstance(step, steps.Call | steps.Open):
            self._session.check_open()
            self._call = step.method(step.request, metadata=with_trace(self._session.target.metadata))
        if isinstance(step, steps.Open):
            self._guard = self._session.guard(step.method, self._call)
        if isinstance(step, steps.Open | steps.Read):
            return await self._read()
        if isinstance(step, steps.Pause):
            return await asyncio.sleep(step.seconds)
        if isinstance(step, steps.Call):
            return await self._call
        with suppress(Silence), self._guard:
            await self._call.code()
        return None

    async def _read(self) -> Any:
        task: Any = asyncio.current_task()
        cancels = task.cancelling()
        with self._guard:
            try:
                response = await self._call.read()
            except asyncio.CancelledError:
                # gRPC raises the same error when the watchdog cancels a call as when the reader's own task is
                # cancelled.
                if task.cancelling() > cancels or not (isinstance(self._guard, Guard) and self._guard.is_cut):
                    raise
        return None if response is grpc.aio.EOF else response

    def close(self) -> None:
        if self._call is not None and not self._call.done():
            self._call.cancel()


def _method(
    operation: Callable[Concatenate[Session, _P], Steps[_T]],
) -> Callable[Concatenate["Client", _P], Coroutine[Any, Any, _T]]:
    @wraps(operation)
    async def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        return await self._perform(operation(self._connected(), *args, **kwargs))

    return method


def _stream(
    operation: Callable[Concatenate[Session, _P], Stream[_T]],
) -> Callable[Concatenate["Client", _P], AsyncGenerator[_T, None]]:
    @wraps(operation)
    async def method(self: "Client", /, *args: _P.args, **kwargs: _P.kwargs) -> AsyncGenerator[_T, None]:
        driver = _Driver(self._session, self._batches, operation(self._connected(), *args, **kwargs))
        try:
            while not (reached := await driver.advance())[0]:
                yield reached[1]
        finally:
            driver.close()

    return method


class Client:
    """A store's client for asyncio. It reconnects and resends by itself; tasks of one loop may share it.

    The address and token default to NOETA_STORE and NOETA_TOKEN, and then to those in the home. A call waits
    `connect_timeout` seconds for a store that has never answered, and `reconnect_timeout` for one that has.
    """

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        connect_timeout: float = CONNECT_TIMEOUT_S,
        reconnect_timeout: float = RECONNECT_TIMEOUT_S,
    ) -> None:
        watchdog = Watchdog(lambda seconds, sweep: asyncio.get_running_loop().call_later(seconds, sweep))
        self._session = Session(address, token, connect_timeout, reconnect_timeout, watchdog, tls=tls)
        self._batches = Batches(self._session, self._perform)
        self._channel: grpc.aio.Channel | None = None

    @property
    def address(self) -> str:
        return self._session.target.address

    def _connected(self) -> Session:
        # A channel belongs to the loop that opens it, and a Client may be made before there is one.
        if self._channel is None:
            self._session.check_open()
            self._channel = aio_channel(self._session.target)
            self._session.attach(self._channel)
        return self._session

    async def _perform(self, operation: Steps[Any]) -> Any:
        driver = _Driver(self._session, self._batches, operation)
        try:
            return (await driver.advance())[1]
        finally:
            driver.close()

    async def close(self) -> None:
        """Cancels the calls in flight. Their tasks go on."""
        self._session.close()
        if self._channel is not None:
            await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    run = _method(writes.run)
    create = _method(writes.create)
    fork = _method(writes.fork)
    send = _method(writes.send)
    ask = _method(asking.ask)
    ask_stream = _stream(asking.ask_stream)
    answer = _method(writes.answer)
    signal = _method(writes.signal)
    cancel = _method(writes.cancel)
    resume = _method(writes.resume)
    retry = _method(writes.retry)
    resolve = _method(writes.resolve)
    dismiss = _method(writes.dismiss)
    post = _method(writes.post)
    set_budget = _method(writes.set_budget)
    explain = _method(reads.explain)
    timeline = _method(reads.timeline)
    usage = _method(reads.usage)
    usage_by = _method(reads.usage_by)
    activity = _method(totals.activity)
    cancel_many = _method(bulk.cancel_many)
    retry_many = _method(bulk.retry_many)
    delete_many = _method(bulk.delete_many)
    put_blob = _method(writes.put_blob)
    wait = _method(reads.wait)
    _watch = _stream(reads.watch)
    follow = _stream(reads.follow)
    events = _method(reads.events)
    get = _method(reads.get)
    tasks = _method(reads.tasks)
    turns = _method(reads.turns)
    pending = _method(reads.pending)
    agents = _method(reads.agents)
    create_token = _method(access.create_token)
    tokens = _method(access.tokens)
    revoke_token = _method(access.revoke_token)
    add_webhook = _method(hooks.add_webhook)
    webhooks = _method(hooks.webhooks)
    remove_webhook = _method(hooks.remove_webhook)
    create_sign_in_link = _method(access.create_sign_in_link)
    runners = _method(reads.runners)
    versions = _method(reads.versions)
    verify = _stream(verification.verify)
    delete = _method(data.delete)
    backup = _stream(data.backup)
    export = _stream(data.export)
    import_file = _method(data.import_file)
    get_blob = _method(reads.get_blob)
    catalog = _method(catalogs.catalog)
    put_schedule = _method(scheduling.put_schedule)
    schedules = _method(scheduling.schedules)
    pause_schedule = _method(scheduling.pause_schedule)
    resume_schedule = _method(scheduling.resume_schedule)
    delete_schedule = _method(scheduling.delete_schedule)
    set_limit = _method(limiting.set_limit)
    limits = _method(limiting.limits)
    delete_limit = _method(limiting.delete_limit)

    @overload
    def watch(self, task_id: str, after: int = 0) -> AsyncGenerator[pb.Recorded, None]: ...
    @overload
    def watch(
        self, task_id: str, after: int = 0, *, live_text: bool
    ) -> AsyncGenerator[pb.Recorded | pb.LiveText, None]: ...
    def watch(self, task_id: str, after: int = 0, *, live_text: bool = False) -> Any:
        """Each event after the seq `after` until the task ends; with `live_text`, LiveText too."""
        return self._watch(task_id, after, live_text=live_text)
