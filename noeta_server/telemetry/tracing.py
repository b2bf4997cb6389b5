"""The switch for spans. While `spans` is None, checking it is all that tracing costs."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from noeta_server.startup import StartupError

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider

    from noeta_server.telemetry.genai import Spans

spans: "Spans | None" = None


@contextmanager
def traced_by(provider: "TracerProvider") -> Iterator[None]:
    """The runners of this process make spans with `provider` until the block ends."""
    from noeta_server.telemetry.genai import Spans

    global spans
    before, spans = spans, Spans(provider)
    try:
        yield
    finally:
        spans = before


@contextmanager
def traced_as_configured() -> Iterator[None]:
    """Use the provider that the application installed, or else one that the OTEL_* variables ask for."""
    with ExitStack() as stack:
        if provider := _installed() or _from_environment():
            # A server exits without running the hook that the SDK relies on to send its last spans.
            stack.callback(getattr(provider, "shutdown", lambda: None))
            stack.enter_context(traced_by(provider))
        yield


def _installed() -> "TracerProvider | None":
    if "opentelemetry.trace" not in sys.modules:
        return None
    from opentelemetry import trace

    provider = trace.get_tracer_provider()
    return None if isinstance(provider, trace.ProxyTracerProvider | trace.NoOpTracerProvider) else provider


def _from_environment() -> "TracerProvider | None":
    exporter = _variable("OTEL_TRACES_EXPORTER") or ("otlp" if _otlp("ENDPOINT") else "none")
    if exporter == "none" or _variable("OTEL_SDK_DISABLED") == "true":
        return None
    if exporter != "otlp":
        raise StartupError(f"OTEL_TRACES_EXPORTER must be otlp or none, not {exporter!r}")
    from noeta_server.telemetry.otlp import install_provider

    return install_provider(_otlp("PROTOCOL") or "http/protobuf")


def _otlp(setting: str) -> str:
    return _variable(f"OTEL_EXPORTER_OTLP_TRACES_{setting}") or _variable(f"OTEL_EXPORTER_OTLP_{setting}")


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip().lower()
