"""The metrics of stores and runners, and the HTTP server that shows them."""

import asyncio
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    start_http_server,
)
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word
from noeta_client.errors import Unavailable
from noeta_server.startup import StartupError
from noeta_server.telemetry.readings import Gauges, Grant
from noeta_server.transport.listening import split_listen

_LABEL_VALUES = 50
_READ_WAIT_S = 5.0
_COMMIT_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_COMMIT_TASKS = (1, 2, 5, 10, 25, 50, 100, 250, 1000)
_WAIT_SECONDS = (0.001, 0.01, 0.1, 0.5, 1, 5, 15, 60, 300, 3600)
_TOKEN_TYPES = ("uncached", "cache_read", "cache_write", "output")

ReadGauges = Callable[[], Coroutine[Any, Any, Gauges]]


class _Bounded:
    """Callers choose the names of queues and models, so only the first few get a series of their own."""

    def __init__(self) -> None:
        self._seen: set[str] = set()
        self._lock = threading.Lock()

    def __call__(self, value: str) -> str:
        with self._lock:
            if len(self._seen) < _LABEL_VALUES:
                self._seen.add(value)
            return value if value in self._seen else "_other"


class Meters:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._queue, self._model = _Bounded(), _Bounded()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(name, text, labels, "noeta", registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(name, text, labels, "noeta", registry=registry, buckets=buckets)

        self._claims = counter("claims", "Tasks given to runners.", "queue")
        self._takeovers = counter("lease_takeovers", "Claims taken from a runner gone silent.", "queue")
        self._waits = histogram("queue_wait_seconds", "From due to claimed.", _WAIT_SECONDS, "queue")
        self._commit_tasks = histogram("commit_tasks", "Tasks changed by one commit.", _COMMIT_TASKS)
        self._commit_seconds = histogram("commit_seconds", "From begin to durable.", _COMMIT_SECONDS)
        self._tokens = counter("tokens", "Tokens of the replies that models gave.", "model", "type")
        self.lease_losses = counter("lease_losses", "Claims that this runner found it had lost.")
        self.held = Gauge("noeta_claims_held", "Tasks that this runner holds.", registry=registry)

    def committed(self, tasks: int, seconds: float, grants: Iterable[Grant]) -> None:
        self._commit_tasks.observe(tasks)
        self._commit_seconds.observe(seconds)
        for grant in grants:
            queue = self._queue(grant.queue)
            self._claims.labels(queue).inc()
            self._takeovers.labels(queue).inc(grant.takeover)
            self._waits.labels(queue).observe(grant.waited_s)

    def replied(self, model: str, usage: pb.Usage) -> None:
        model = self._model(model)
        for kind in _TOKEN_TYPES:
            self._tokens.labels(model, kind).inc(getattr(usage, kind))

    @contextmanager
    def watching(self, read: ReadGauges) -> Iterator[None]:
        """Until the block ends, each scrape runs `read` on this event loop."""
        collector = _StoredTasks(read, self._queue)
        self.registry.register(collector)
        try:
            yield
        finally:
            self.registry.unregister(collector)


class _StoredTasks(Collector):
    def __init__(self, read: ReadGauges, label: _Bounded) -> None:
        self._read, self._label, self._loop = read, label, asyncio.get_running_loop()
        # A queue that has emptied reads 0, where a missing series would look like a failed scrape.
        self._known = {label("default")}

    def collect(self) -> Iterator[GaugeMetricFamily]:
        reading = asyncio.run_coroutine_threadsafe(self._read(), self._loop)
        try:
            gauges = reading.result(_READ_WAIT_S)
        except (Unavailable, TimeoutError):
            reading.cancel()
            return  # The other metrics matter most while the database is away.
        backlogs = [(self._label(each.queue), each) for each in gauges.backlogs]
        self._known = known = self._known | {queue for queue, _ in backlogs}
        tasks = GaugeMetricFamily("noeta_queue_tasks", "Due tasks that no runner has.", labels=["queue"])
        age = GaugeMetricFamily("noeta_queue_age_seconds", "The wait of the oldest one.", labels=["queue"])
        for queue in sorted(known):
            found = [each for label, each in backlogs if label == queue]
            tasks.add_metric([queue], sum(each.tasks for each in found))
            age.add_metric([queue], max((each.oldest_s for each in found), default=0))
        blocked = GaugeMetricFamily("noeta_blocked_tasks", "Tasks that are blocked.", labels=["cause"])
        counts = dict.fromkeys((enum_word(pb.BlockCause, each) for each in pb.BlockCause.values()[1:]), 0)
        for cause, count in gauges.blocked.items():
            # Causes that this release does not know share one series.
            word = enum_word(pb.BlockCause, cause)
            counts[word] = counts.get(word, 0) + count
        for word, count in counts.items():
            blocked.add_metric([word], count)
        yield from (tasks, age, blocked)


@contextmanager
def serve(listen: str, registry: CollectorRegistry) -> Iterator[str]:
    host, port = split_listen(listen)
    try:
        server, _ = start_http_server(port, host.strip("[]"), registry)
    except (OSError, UnicodeError) as error:
        raise StartupError(
            f"Cannot serve metrics on {listen}: {error}; choose another address with --metrics"
        ) from None
    try:
        yield f"{host}:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()
