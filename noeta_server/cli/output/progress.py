"""One line at the foot of a terminal that says how far long work has got."""

import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

from noeta_client.contract.limits import MIB

_REDRAW_EVERY_S = 0.2
_BAR_WIDTH = 24


def size(count: int) -> str:
    return f"{count / MIB:,.1f} MiB" if count >= MIB else f"{count:,} bytes"


def bar(done: int, total: int) -> str:
    filled = min(_BAR_WIDTH * done // max(total, 1), _BAR_WIDTH)
    return f"[{'#' * filled:-<{_BAR_WIDTH}}] {done:,}/{total:,}"


class Progress:
    """Shows `describe()` and the time taken, which moves even while the store has nothing to report."""

    def __init__(self, describe: Callable[[], str]) -> None:
        self._describe = describe
        self._began = time.monotonic()
        self._width = 0
        # Kept here, because a command may point `sys.stderr` elsewhere while it runs an app's code.
        self._stream = sys.stderr
        self._drawing = threading.Lock()
        self._finished = threading.Event()

    def __enter__(self) -> Self:
        if self._stream.isatty():
            self._draw()
            threading.Thread(target=self._keep_drawing, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        with self.hidden():
            self._finished.set()

    @contextmanager
    def hidden(self) -> Iterator[None]:
        """Leaves the line free for other output."""
        with self._drawing:
            if self._width:
                self._replace("")
            yield

    def _keep_drawing(self) -> None:
        while not self._finished.wait(_REDRAW_EVERY_S):
            self._draw()

    def _draw(self) -> None:
        with self._drawing:
            if not self._finished.is_set():
                line = f"{self._describe()} ({time.monotonic() - self._began:.0f} s)"
                self._replace(line[: shutil.get_terminal_size().columns - 1])

    def _replace(self, line: str) -> None:
        self._stream.write(f"{line:<{self._width}}\r")
        self._stream.flush()
        self._width = len(line)
