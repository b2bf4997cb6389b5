"""Hearing SIGTERM and SIGINT on a thread of their own.

Python runs a handler only on the main thread and between bytecodes. A tool may be holding that thread, and a
signal that comes just before a blocking call waits for as long as that call does.
"""

import os
import signal
import threading
from collections.abc import Callable
from contextlib import suppress

_STOPS = (signal.SIGTERM, signal.SIGINT)


def on_stop_signals(action: Callable[[], None]) -> None:
    """Call this in the running event loop, which as it starts takes the wake-up descriptor for itself."""
    heard, told = os.pipe()
    os.set_blocking(told, False)
    loops_own = signal.set_wakeup_fd(told)
    for number in _STOPS:
        signal.signal(number, lambda *_: None)
    os.register_at_fork(after_in_child=_forget)

    def listen() -> None:
        while data := os.read(heard, 1):
            if data[0] in _STOPS:
                action()
            else:
                with suppress(OSError):
                    os.write(loops_own, data)

    threading.Thread(target=listen, name="noeta-signals", daemon=True).start()


def _forget() -> None:
    """A signal to a process that a tool forks is not for the server."""
    signal.set_wakeup_fd(-1)
    for number in _STOPS:
        signal.signal(number, signal.SIG_DFL)
