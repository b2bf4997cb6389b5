"""When to resend and how long to wait, with no I/O.

An operation is a generator. It yields the steps below; Client or SyncClient performs each one, and
sends back its result or throws in its grpc.RpcError.
"""

import time
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import grpc

from noeta_client.connection import find_target
from noeta_client.connection.tls import Tls
from noeta_client.errors import InvalidRequest, NoetaError, Unavailable
from noeta_client.transport.failures import RETRYABLE, backoff, stated_reason, translate
from noeta_client.transport.watchdog import UNGUARDED, Guard, Watchdog
from noeta_client.v1.activity_service_pb2_grpc import ActivityServiceStub
from noeta_client.v1.admin_service_pb2_grpc import AdminServiceStub
from noeta_client.v1.blob_service_pb2_grpc import BlobServiceStub
from noeta_client.v1.limit_service_pb2_grpc import LimitServiceStub
from noeta_client.v1.schedule_service_pb2_grpc import ScheduleServiceStub
from noeta_client.v1.session_service_pb2_grpc import SessionServiceStub
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub

_T = TypeVar("_T")
_T_co = TypeVar("_T_co", covariant=True)

CONNECT_TIMEOUT_S = 3.0
RECONNECT_TIMEOUT_S = 300.0


@dataclass(slots=True)
class Call:
    """Call a method with one response, and return that."""

    method: Any
    request: Any


@dataclass(slots=True)
class Open:
    """Call a method whose responses stream, and return the first as Read does."""

    method: Any
    request: Any


class Read:
    """Return the open stream's next response, or None at its end."""


class Finish:
    """Let the open stream close by itself, which is cheaper for both sides than cancelling it."""


@dataclass(slots=True)
class Pause:
    seconds: float


@dataclass(frozen=True, slots=True)
class Emit(Generic[_T_co]):
    """Hand an item to the caller, who is iterating."""

    item: _T_co


READ, FINISH = Read(), Finish()
Step = Call | Open | Read | Finish | Pause
Steps = Generator[Step, Any, _T]
Stream = Generator[Step | Emit[_T], Any, None]


class Session:
    """What the operations of one client share."""

    def __init__(
        self,
        address: str | None,
        token: str | None,
        connect_timeout: float,
        reconnect_timeout: float,
        watchdog: Watchdog,
        *,
        home_token: bool = True,
        tls: Tls | None = None,
    ) -> None:
        self.target = find_target(address, token, home_token=home_token, tls=tls)
        self.home_token = home_token
        self.connect_timeout = connect_timeout
        self.reconnect_timeout = reconnect_timeout
        self._watchdog = watchdog
        self.reached = False
        self.closed = False

    def attach(self, channel: Any) -> None:
        self.store: Any = StoreServiceStub(channel)
        self.blobs: Any = BlobServiceStub(channel)
        self.limits: Any = LimitServiceStub(channel)
        self.activity: Any = ActivityServiceStub(channel)
        self.schedules: Any = ScheduleServiceStub(channel)
        self.admin: Any = AdminServiceStub(channel)
        self.sessions: Any = SessionServiceStub(channel)
        # Other streams have no heartbeats, and may rightly be quiet for long.
        self._guarded = (self.store.Create, self.store.CreateBatch, self.store.Post, self.store.Watch)

    def guard(self, method: Any, call: Any) -> AbstractContextManager[None]:
        """Return the context manager that times out a silent stream. Enter it around each read."""
        return Guard(self._watchdog, call) if method in self._guarded else UNGUARDED

    def close(self) -> None:
        self.closed = True
        self._watchdog.close()

    def check_open(self) -> None:
        if self.closed:
            raise InvalidRequest("The client is closed; make a new one")

    def call(self, method: Any, request: Callable[[], Any]) -> Steps[Any]:
        """A call with one response. Each try gets a new `request()`, since an upload is used up."""
        retries = Retries(self)
        while True:
            try:
                response = yield Call(method, request())
            except grpc.RpcError as failure:
                yield from retries.after(failure)
            else:
                retries.reset()
                return response


class Cursor:
    """A stream that reopens itself with `method` and `request`, which its reader keeps up to date."""

    __slots__ = ("_is_open", "_retries", "method", "request")

    def __init__(self, session: Session, method: Any, request: Any) -> None:
        self.method = method
        self.request = request
        self._retries = Retries(session)
        self._is_open = False

    def read(self, *, may_end: bool = False) -> Steps[Any]:
        """The next response. The stream's end is None if it `may_end`, and otherwise counts as a break."""
        while True:
            step = READ if self._is_open else Open(self.method, self.request)
            self._is_open = False
            try:
                response = yield step
            except grpc.RpcError as failure:
                yield from self._retries.after(failure)
                continue
            if response is not None or may_end:
                self._is_open = True
                self._retries.reset()
                return response
            yield from self._retries.after_early_end()


class Retries:
    """Paces one operation's retries while the store is down. Any response starts the count afresh."""

    __slots__ = ("_outage", "_session")

    def __init__(self, session: Session) -> None:
        self._session = session
        self._outage: tuple[float, Iterator[float]] | None = None

    def reset(self) -> None:
        self._session.reached = True
        self._outage = None

    def after(self, failure: grpc.RpcError) -> Steps[None]:
        """Pause before the next try, or raise if there should be none."""
        session = self._session
        session.check_open()
        error = translate(failure, session.target)
        if stated_reason(failure):
            session.reached = True
        if not isinstance(error, RETRYABLE):
            raise error from None
        yield from self._pause(error)

    def after_early_end(self) -> Steps[None]:
        address = self._session.target.address
        return self._pause(Unavailable(f"The store at {address} keeps closing the stream early; see its log"))

    def _pause(self, error: NoetaError) -> Steps[None]:
        session = self._session
        since, delays = self._outage = self._outage or (time.monotonic(), backoff())
        allowed = session.reconnect_timeout if session.reached else session.connect_timeout
        left = since + allowed - time.monotonic()
        if left <= 0:
            raise error from None
        yield Pause(min(next(delays), left))
        if not session.target.token:
            # A store that is starting for the first time has only now written its token.
            session.target = find_target(
                session.target.address, home_token=session.home_token, tls=session.target.tls
            )
