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


class StopSignals:
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action
        self._read_end, self._write_end = os.pipe()
        os.set_blocking(self._write_end, False)
        self._loop_wakeup_fd = -1
        self._forking = threading.local()
        self.take_over()
        os.register_at_fork(before=self._block, after_in_parent=self._unblock, after_in_child=self._forget)
        threading.Thread(target=self._listen, name="noeta-signals", daemon=True).start()

    def take_over(self) -> None:
        """Take the wake-up descriptor back.

        Call this each time the event loop starts, since the loop replaces it.
        """
        if (before := signal.set_wakeup_fd(self._write_end)) != self._write_end:
            self._loop_wakeup_fd = before
        for number in _STOPS:
            signal.signal(number, lambda *_: None)

    def _listen(self) -> None:
        while data := os.read(self._read_end, 1):
            if data[0] in _STOPS:
                self._action()
            else:
                with suppress(OSError):
                    os.write(self._loop_wakeup_fd, data)

    def _block(self) -> None:
        """Block the signals during a fork.

        Until the child stops using the shared pipe, its signals would stop us.
        """
        self._forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)

    def _unblock(self) -> None:
        # uvloop runs only the child's hook when it starts a subprocess.
        if (mask := vars(self._forking).pop("mask", None)) is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _forget(self) -> None:
        signal.set_wakeup_fd(-1)
        for number in _STOPS:
            signal.signal(number, signal.SIG_DFL)
        self._unblock()
