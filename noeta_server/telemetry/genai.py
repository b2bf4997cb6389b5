"""A runner's spans, by OpenTelemetry's GenAI conventions. They hold names, ids and counts, never content.

The attribute names are spelled out because the package that defines them keeps them in a private module.
"""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TypeVar

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word, status_word
from noeta_client.contract.keys import derive
from noeta_client.contract.usage import input_tokens
from noeta_server.kernel.task.errors import Failed
from noeta_server.kernel.task.state import TaskState

_T = TypeVar("_T")
_PROVIDERS = {
    "openai-chat": "openai",
    "bedrock": "aws.bedrock",
    "vertex": "gcp.vertex_ai",
    "azure": "azure.ai.openai",
}


class Spans:
    def __init__(self, provider: trace.TracerProvider) -> None:
        self._tracer = provider.get_tracer("noeta")
        self._sampler = getattr(provider, "sampler", None)

    @contextmanager
    def claim(self, state: TaskState, info: pb.AgentInfo) -> Iterator[None]:
        """A task may wait for months and move between runners, so each claim on it has its own span."""
        kind = "workflow" if info.workflow else "agent"
        attributes = {f"gen_ai.{kind}.name": info.name, "gen_ai.conversation.id": state.task_id}
        with self._span(f"invoke_{kind}", info.name, attributes, parent=self._parent(state)) as span:
            yield
            if state.ended is not None:
                status = status_word(state.ended.status)
                span.set_attribute("noeta.task.status", status)
                if state.ended.status == pb.TASK_STATUS_FAILED:
                    _fail(span, "task_failed")

    async def chat(self, model: str, task_id: str, work: Awaitable[pb.ModelResponse]) -> pb.ModelResponse:
        provider, _, name = model.partition(":")
        attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": name or model,
            "gen_ai.conversation.id": task_id,
        }
        with self._span("chat", name or model, attributes, SpanKind.CLIENT) as span:
            response = await work
            _describe_reply(span, response)
            return response

    async def tool(self, name: str, call_id: str, work: Awaitable[_T], is_error: Callable[[_T], bool]) -> _T:
        """A workflow's step is shown as a tool call with no id."""
        attributes = {"gen_ai.tool.name": name}
        if call_id:
            attributes |= {"gen_ai.tool.call.id": call_id, "gen_ai.tool.type": "function"}
        with self._span("execute_tool", name, attributes) as span:
            value = await work
            if is_error(value):
                _fail(span, "tool_error")
            return value

    @contextmanager
    def _span(
        self,
        operation: str,
        subject: str,
        attributes: Mapping[str, str],
        kind: SpanKind = SpanKind.INTERNAL,
        parent: Context | None = None,
    ) -> Iterator[Span]:
        with self._tracer.start_as_current_span(
            f"{operation} {subject}",
            parent,
            kind,
            {"gen_ai.operation.name": operation, **attributes},
            # Both of these options would copy the exception's text into the span.
            record_exception=False,
            set_status_on_exception=False,
        ) as span:
            try:
                yield span
            except BaseException as error:
                _fail(span, type(error.error if isinstance(error, Failed) else error).__qualname__)
                raise

    def _parent(self, state: TaskState) -> Context:
        created = state.created
        if created.traceparent:
            return TraceContextTextMapPropagator().extract({"traceparent": created.traceparent}, Context())
        # With no caller's trace to join, every runner derives the same one from the tree.
        digits = derive("trace", created.namespace, created.root_id or state.task_id)
        trace_id = int(digits, 16)
        sampled = (
            not self._sampler or self._sampler.should_sample(Context(), trace_id, "").decision.is_sampled()
        )
        root = trace.SpanContext(trace_id, int(digits[:16], 16), True, trace.TraceFlags(int(sampled)))
        return trace.set_span_in_context(trace.NonRecordingSpan(root), Context())


def _describe_reply(span: Span, response: pb.ModelResponse) -> None:
    usage = response.usage
    reason = enum_word(pb.StopReason, response.stop_reason)
    span.set_attributes(
        {
            "gen_ai.response.finish_reasons": [reason],
            "gen_ai.usage.input_tokens": input_tokens(usage),
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_creation.input_tokens": usage.cache_write,
            "gen_ai.usage.output_tokens": usage.output,
            "gen_ai.usage.reasoning.output_tokens": usage.reasoning,
        }
    )
    if response.model:
        span.set_attribute("gen_ai.response.model", response.model)


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)
