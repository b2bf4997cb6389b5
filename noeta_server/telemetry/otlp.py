"""Sending spans to a collector. The SDK reads the endpoint, headers, sampler and limits by itself."""

from collections.abc import Sequence

from opentelemetry import trace
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from noeta_server.startup import StartupError
from noeta_server.telemetry.logs import shows_error_text

_ERROR_TEXT = ("exception.message", "exception.stacktrace")


def install_provider(protocol: str) -> TracerProvider:
    """Install a global tracer provider, so that the spans made by tools' own code are sent too."""
    resource = Resource.create({SERVICE_NAME: "noeta-runner"}).merge(OTELResourceDetector().detect())
    exporter = _exporter(protocol)
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(
        BatchSpanProcessor(exporter if shows_error_text() else _WithoutErrorText(exporter))
    )
    trace.set_tracer_provider(provider)
    return provider


def _exporter(protocol: str) -> SpanExporter:
    if protocol == "grpc":
        from opentelemetry.exporter.otlp.proto.grpc import trace_exporter as over_grpc

        return over_grpc.OTLPSpanExporter()
    if protocol == "http/protobuf":
        from opentelemetry.exporter.otlp.proto.http import trace_exporter as over_http

        return over_http.OTLPSpanExporter()
    raise StartupError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf, not {protocol!r}")


class _WithoutErrorText(SpanExporter):
    """Removes exceptions' text, which the SDK copies into the spans of tools and libraries."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._exporter = exporter

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        return self._exporter.export([_without_error_text(span) for span in spans])

    def shutdown(self) -> None:
        self._exporter.shutdown()


def _without_error_text(span: ReadableSpan) -> ReadableSpan:
    if not (span.events or span.status.description):
        return span
    events = [
        Event(e.name, {k: v for k, v in (e.attributes or {}).items() if k not in _ERROR_TEXT}, e.timestamp)
        for e in span.events
    ]
    return ReadableSpan(
        span.name,
        span.context,
        span.parent,
        span.resource,
        span.attributes,
        events,
        span.links,
        span.kind,
        status=trace.Status(span.status.status_code),
        start_time=span.start_time,
        end_time=span.end_time,
        instrumentation_scope=span.instrumentation_scope,
    )
