"""Taking up renewed TLS files without a restart."""

import logging
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Generic, TypeVar

from noeta_client.errors import InvalidRequest

log = logging.getLogger(__name__)

_T = TypeVar("_T")
# A client looks at its files when it starts a call, but no more often than this.
_CLIENT_CHECK_S = 1.0


class Renewed(Generic[_T]):
    """What `build` makes of some files, made again when they change. Only the first build may raise."""

    def __init__(self, paths: Iterable[str | Path | None], build: Callable[[], _T]) -> None:
        self._paths, self._build = [Path(path) for path in paths if path], build
        self._lock = threading.Lock()
        self._seen = self._contents()
        self._value = build()

    def current(self) -> _T:
        with self._lock:
            if (contents := self._contents()) != self._seen:
                self._rebuild(contents)
            return self._value

    def _rebuild(self, contents: list[bytes | None]) -> None:
        try:
            value = self._build()
        except (InvalidRequest, OSError) as error:
            log.warning("The TLS files have changed but cannot be used, so the earlier ones stay: %s", error)
            self._seen = contents
            return
        # If a file was being written during the build, the next look tries again.
        if self._contents() == contents:
            log.info("Loaded the renewed TLS files")
            self._seen, self._value = contents, value

    def _contents(self) -> list[bytes | None]:
        return [_read_if_there(path) for path in self._paths]


def _read_if_there(path: Path) -> bytes | None:
    try:
        return path.read_bytes()
    except OSError:
        return None


class RenewingChannel:
    """Stands in for a gRPC channel, whose credentials cannot change, and opens a new one when they do.

    Calls that are under way go on over the earlier channel.
    """

    def __init__(self, paths: Iterable[str | Path | None], open_channel: Callable[[], Any]) -> None:
        self._open_channel = open_channel
        self._opened: list[Any] = []
        self._renewed = Renewed(paths, self._open)
        self._channel = self._opened[0]
        self._next_check = time.monotonic() + _CLIENT_CHECK_S

    def _open(self) -> Any:
        self._opened.append(channel := self._open_channel())
        return channel

    def _current(self) -> Any:
        if (now := time.monotonic()) >= self._next_check:
            self._next_check = now + _CLIENT_CHECK_S
            self._channel = self._renewed.current()
        return self._channel

    def __getattr__(self, name: str) -> Any:
        if name in ("unary_unary", "unary_stream", "stream_unary", "stream_stream"):
            return lambda *args, **options: self._method(lambda on: getattr(on, name)(*args, **options))
        return getattr(self._channel, name)

    def _method(self, bind: Callable[[Any], Any]) -> Callable[..., Any]:
        return lambda *args, **options: bind(self._current())(*args, **options)

    def _closing(self) -> list[Any]:
        # A call that comes after the close must fail, and not open another channel.
        self._next_check = float("inf")
        return self._opened


class RenewingSyncChannel(RenewingChannel):
    def close(self) -> None:
        for channel in self._closing():
            channel.close()

    def __enter__(self) -> "RenewingSyncChannel":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RenewingAioChannel(RenewingChannel):
    async def close(self, grace: float | None = None) -> None:
        for channel in self._closing():
            await channel.close(grace)

    async def __aenter__(self) -> "RenewingAioChannel":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
