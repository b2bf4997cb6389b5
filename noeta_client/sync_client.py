"""SyncClient: performs the steps of each operation on a blocking channel."""

import time
from collections.abc import Callable, Generator
from contextlib import suppress
from functools import wraps
from threading import Timer
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, overload

import grpc

from noeta_client import catalog as catalogs
from noeta_client import v1 as pb
from noeta_client.connection import sync_channel
from noeta_client.connection.tls import Tls
from noeta_client.contract.tracing import with_trace
from noeta_client.operations import activity as totals
from noeta_client.operations import asking, bulk, data, reads, verification, writes
from noeta_client.operations import limits as limiting
from noeta_client.operations import schedules as scheduling
from noeta_client.operations import tokens as access
from noeta_client.operations import webhooks as hooks
from noeta_client.transport import session as steps
from noeta_client.transport.session import CONNECT_TIMEOUT_S, RECONNECT_TIMEOUT_S, Session, Steps, Stream
from noeta_client.transport.watchdog import UNGUARDED, Silence, Watchdog

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _drive(session: Session, operation: Any) -> Generator[Any, None, Any]:
    """Yields what the operation emits, and returns its result."""
    stream: Any = None
    guard = UNGUARDED
    try:
        step = next(operation)
        while True:
            result = None
            if isinstance(step, steps.Emit):
                yield step.item
            try:
                if isinstance(step, steps.Call | steps.Open):
                    session.check_open()
                    result = step.method(step.request, metadata=with_trace(session.target.metadata))
                if isinstance(step, steps.Open):
                    stream, guard = result, session.guard(step.method, result)
                if isinstance(step, steps.Open | steps.Read):
                    with guard:
                        result = next(stream, None)
                elif isinstance(step, steps.Finish):
                    with suppress(Silence), guard:
                        stream.code()
                elif isinstance(step, steps.Pause):
                    time.sleep(step.seconds)
            except grpc.RpcError as failure:
                step = operation.throw(failure)
            else:
                step = operation.send(result)
    except StopIteration as end:
        return end.value
    finally:
        if stream is not None:
            stream.cancel()


def _call_later(seconds: float, function: Callable[[], None]) -> Timer:
    timer = Timer(seconds, function)
    timer.daemon = True
    timer.start()
    return timer


def _method(
    operation: Callable[Concatenate[Session, _P], Steps[_T]],
) -> Callable[Concatenate["SyncClient", _P], _T]:
    @wraps(operation)
    def method(self: "SyncClient", /, *args: _P.args, **kwargs: _P.kwargs) -> Any:
        try:
            # These operations emit nothing, so one step of the driver runs them to their end.
            next(_drive(self._session, operation(self._session, *args, **kwargs)))
        except StopIteration as end:
            return end.value

    return method


def _stream(
    operation: Callable[Concatenate[Session, _P], Stream[_T]],
) -> Callable[Concatenate["SyncClient", _P], Generator[_T, None, None]]:
    @wraps(operation)
    def method(self: "SyncClient", /, *args: _P.args, **kwargs: _P.kwargs) -> Generator[_T, None, None]:
        return _drive(self._session, operation(self._session, *args, **kwargs))

    return method


class SyncClient:
    """Client without await; threads may share it. A `channel` that you pass in stays yours to close."""

    def __init__(
        self,
        address: str | None = None,
        *,
        token: str | None = None,
        tls: Tls | None = None,
        connect_timeout: float = CONNECT_TIMEOUT_S,
        reconnect_timeout: float = RECONNECT_TIMEOUT_S,
        channel: grpc.Channel | None = None,
    ) -> None:
        watchdog = Watchdog(_call_later)
        # Nothing says where a caller's channel leads, so it never gets the home's token.
        self._session = Session(
            address, token, connect_timeout, reconnect_timeout, watchdog, home_token=channel is None, tls=tls
        )
        self._own_channel = None if channel else sync_channel(self._session.target)
        self._session.attach(channel or self._own_channel)

    @property
    def address(self) -> str:
        return self._session.target.address

    def close(self) -> None:
        """Ends the calls in flight. Their tasks go on."""
        self._session.close()
        if self._own_channel is not None:
            self._own_channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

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
    def watch(self, task_id: str, after: int = 0) -> Generator[pb.Recorded, None, None]: ...
    @overload
    def watch(
        self, task_id: str, after: int = 0, *, live_text: bool
    ) -> Generator[pb.Recorded | pb.LiveText, None, None]: ...
    def watch(self, task_id: str, after: int = 0, *, live_text: bool = False) -> Any:
        """Each event after the seq `after` until the task ends; with `live_text`, LiveText too."""
        return self._watch(task_id, after, live_text=live_text)
