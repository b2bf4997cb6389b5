"""The life of a server process: its event loop, ready line, signals and exit."""

import asyncio
import faulthandler
import gc
import logging
import os
import sys
import threading
from collections.abc import Callable, Coroutine, Sequence
from contextlib import ExitStack, closing, suppress
from functools import partial
from typing import Any, NamedTuple, NoReturn

import uvloop

from noeta_client.errors import NoetaError
from noeta_server.process.children import DRAIN, Lifeline, Started
from noeta_server.process.signals import StopSignals
from noeta_server.startup import StartupError
from noeta_server.telemetry.logs import LogFormat, configure_logging, without_passwords
from noeta_server.telemetry.metrics import serve_metrics

# How long a server whose parent was killed may spend on the steps in flight.
_ORPHAN_GRACE_S = 3.0
_COLLECT_S = 30.0
# How long a cancelled server may spend on cleaning up.
_ABORT_WAIT_S = 1.0

_FAILED = 1

log = logging.getLogger("noeta")


class Output(NamedTuple):
    """How the command that started the server prints its ready line and its errors."""

    write: Callable[[str], None]
    report_error: Callable[[str], None]


class Lifecycle:
    """The first SIGTERM or SIGINT sets `stopping`; the second cancels the server.

    Neither signals nor the lifeline are read on the event loop, which a tool may be blocking.
    """

    def __init__(
        self, output: Output, lifeline: int | None, metrics: str | None = None, log_format: LogFormat = "text"
    ) -> None:
        self._output = output
        self._metrics, self.log_format = metrics, log_format
        self.stopping = asyncio.Event()
        self._lifeline = None if lifeline is None else Lifeline(lifeline)
        # They go to the parent with the report of this server's start.
        self.sources: list[str] = []
        self._is_ready = False
        self._server: asyncio.Task[None] | None = None
        self._stop_due = threading.Event()
        # Whether the stop under way began with a parent's order, and no signal has come since.
        self._only_ordered = False
        self._stop_lock = threading.Lock()

    def run(self, prepare: Callable[[], Coroutine[Any, Any, None]]) -> NoReturn:
        """Run the server that `prepare` makes, then exit.

        No loop runs during `prepare`, so an app may run its own.
        """
        configure_logging(self.log_format)
        log.setLevel(logging.INFO)
        if sys.stderr:
            # A crash in a C library would otherwise end the process with no sign of where it happened.
            faulthandler.enable()
        self._loop = uvloop.new_event_loop()
        asyncio.set_event_loop(self._loop)
        code = _FAILED
        try:
            signals = StopSignals(self._on_signal)
            server = prepare()
            self._server = self._loop.create_task(self._measured(server))
            self._run_until_done(self._server, signals)
            code = 0
        except asyncio.CancelledError:
            _exit_at_once()
        except (StartupError, NoetaError, OSError) as error:
            self._report_failure(without_passwords(str(error)))
        except Exception:
            log.exception("the server failed")
        # An ordinary exit would wait for the threads of interrupted tools.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(code)

    def _run_until_done(self, server: asyncio.Task[None], signals: StopSignals) -> None:
        """Restart the loop until the server ends.

        asyncio stops it when any task, even a tool's, raises SystemExit.
        """
        server.add_done_callback(lambda _: self._loop.stop())
        while not server.done():
            self._loop.call_soon(signals.take_over)
            with suppress(SystemExit, KeyboardInterrupt):
                self._loop.run_forever()
        server.result()

    async def _measured(self, server: Coroutine[Any, Any, None]) -> None:
        with closing(server), ExitStack() as stack:
            if self._metrics:
                log.info("metrics on http://%s/metrics", stack.enter_context(serve_metrics(self._metrics)))
            await server

    def ready(self, line: str, address: str, agents: Sequence[str] = ()) -> None:
        # The objects made at start-up are never freed, so later garbage collections need not scan them.
        gc.collect()
        gc.freeze()
        self._loop.call_later(_COLLECT_S, self._collect)
        self._is_ready = True
        if self._lifeline:
            with suppress(ConnectionError):  # The parent has gone, which is already stopping this server.
                self._lifeline.report(Started(address, list(agents), sources=self.sources))
        elif line:
            self._output.write(line)

    def _collect(self) -> None:
        """Collect garbage on a timer.

        Python's collector counts objects, so it could keep a few large ones for hours.
        """
        gc.collect()
        self._loop.call_later(_COLLECT_S, self._collect)

    def when_stopping(self, action: Callable[[], None]) -> None:
        """Call `action` on a thread of its own when the server begins to stop."""
        _in_thread(self._stop_due.wait, action)

    def stop_with_parent(self) -> None:
        if self._lifeline:
            _in_thread(partial(self._obey, self._lifeline))

    def stop_after(self, wait: Callable[[], object]) -> None:
        """Stop in good order once the blocking call returns."""
        _in_thread(wait, self._stop)

    def _on_signal(self) -> None:
        with self._stop_lock:
            if (self._stop_due.is_set() and not self._only_ordered) or not self._is_ready:
                self._abort()
            else:
                self._only_ordered = False
                self._stop()

    def _obey(self, lifeline: Lifeline) -> None:
        ordered = False
        for order in lifeline.orders():
            ordered = True
            with self._stop_lock:
                if order != DRAIN or not self._is_ready:
                    self._abort()
                elif not self._stop_due.is_set():
                    self._only_ordered = True
                    self._stop()
        # A parent that gave an order meant to wait, so it was killed. One that only signalled may just leave.
        if ordered or not self._stop_due.is_set():
            self._stop()
            threading.Timer(_ORPHAN_GRACE_S, self._abort).start()

    def _stop(self) -> None:
        self._loop.call_soon_threadsafe(self.stopping.set)
        self._stop_due.set()

    def _abort(self) -> None:
        if self._server is None:
            os._exit(_FAILED)
        self._loop.call_soon_threadsafe(self._server.cancel)
        threading.Timer(_ABORT_WAIT_S, _exit_at_once).start()

    def _report_failure(self, message: str) -> None:
        if self._lifeline and not self._is_ready:
            with suppress(ConnectionError):
                self._lifeline.report(Started(error=message, sources=self.sources))
        elif self.log_format == "json":
            log.error("%s", message)
        else:
            self._output.report_error(message)


def _in_thread(*steps: Callable[[], object]) -> None:
    def run() -> None:
        for step in steps:
            step()

    threading.Thread(target=run, daemon=True).start()


def _exit_at_once() -> NoReturn:
    log.warning("stopped at once; the steps in flight will be recovered")
    os._exit(_FAILED)
