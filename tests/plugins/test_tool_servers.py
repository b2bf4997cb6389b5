import asyncio
import json

import grpc
import pytest
from grpc import StatusCode
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_client.contract import keys
from noeta_client.v1.tool_service_pb2_grpc import add_ToolServiceServicer_to_server
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.plugins import ToolServer
from noeta_server.startup import StartupError
from noeta_server.telemetry.tracing import traced_by
from tests.support.agents import results
from tests.support.loop_time import skip_ahead

pytestmark = pytest.mark.long

OK = pb.CallToolResponse(content=[pb.Block(text="ok")])
HANG = object()


class Service:
    """Has one tool, `act`, and answers each call with the next of `replies`: a response, a status or HANG."""

    def __init__(self):
        self.info, self.replies = pb.ToolInfo(name="act"), []
        self.calls, self.headers, self.remaining = [], [], []
        self.entered, self.left = asyncio.Event(), asyncio.Event()

    async def start(self, address="127.0.0.1:0"):
        self.server = grpc.aio.server()
        add_ToolServiceServicer_to_server(self, self.server)
        self.address = f"127.0.0.1:{self.server.add_insecure_port(address)}"
        await self.server.start()

    async def DescribeTools(self, request, context):
        self.headers.append(dict(context.invocation_metadata()))
        return pb.DescribeToolsResponse(tools=[self.info])

    async def CallTool(self, request, context):
        self.calls.append(request)
        self.headers.append(dict(context.invocation_metadata()))
        self.remaining.append(context.time_remaining())
        reply = self.replies.pop(0) if self.replies else OK
        if isinstance(reply, StatusCode):
            await context.abort(reply, "no luck")
        if reply is HANG:
            self.entered.set()
            try:
                await asyncio.Event().wait()
            finally:
                self.left.set()
        return reply


@pytest.fixture
async def service():
    running = Service()
    await running.start()
    yield running
    await running.server.stop(None)


@pytest.fixture
def start(service, client, host):
    """Hosts the service's tool, and returns a function that has a new task call it once."""

    async def hosting(input_json="{}", **options):
        block = pb.Block(tool_use=pb.ToolUse(name="act", input_json=input_json))
        plugin = ToolServer(service.address, **options)
        await host(Agent("a", ScriptedModel([block, "Done."]), plugins=[plugin]))

        async def use(*replies):
            service.calls, service.replies = [], list(replies)
            outcome = await client.run("a", "Go")
            (finished,) = results(await client.events(outcome.task_id))
            use.outcome, use.finished = outcome, finished
            return text_of(finished.result.content), json.loads(finished.meta_json or "{}").get("outcome")

        return use

    return hosting


async def test_a_call_has_its_exact_input_its_key_and_only_its_own_token(service, start, server, monkeypatch):
    exact = '{"n":3,"id":9007199254740993,"price":0.10000000000000000001}'
    monkeypatch.setenv("NOETA_TOKEN", server.token)
    use = await start(exact)
    assert await use() == ("ok", None)
    (call,) = service.calls
    assert (call.input_json, call.task_id) == (exact, use.outcome.task_id)
    assert call.idempotency_key == keys.idempotency_key(call.task_id, use.finished.result.call_id)
    assert [each.get("authorization") for each in service.headers] == [None, None]
    async with ToolServer(service.address, token="sesame\r\n").connect():
        assert service.headers[-1]["authorization"] == "Bearer sesame"


async def test_a_call_carries_its_span_in_the_callers_trace(service, start):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    with traced_by(provider):
        use = await start()
        with provider.get_tracer("test").start_as_current_span("caller") as caller:
            await use()
    (span,) = [each for each in exporter.get_finished_spans() if each.name == "execute_tool act"]
    ids = f"00-{caller.context.trace_id:032x}-{span.context.span_id:016x}-"
    assert service.headers[-1]["traceparent"].startswith(ids)


async def test_a_failed_call_is_not_sent_again(service, start):
    use = await start()
    text, outcome = await use(StatusCode.UNAVAILABLE)
    assert outcome == "unknown" and "no luck" in text and len(service.calls) == 1
    text, outcome = await use(StatusCode.NOT_FOUND)
    assert outcome is None and "refused" in text and use.finished.result.is_error


@pytest.mark.parametrize("option", ["retry_safe", "read_only"])
async def test_a_safe_call_is_sent_three_times_at_most(service, start, option):
    setattr(service.info, option, True)
    use = await start()
    assert await use(StatusCode.UNAVAILABLE) == ("ok", None)
    assert service.calls == [service.calls[0]] * 2
    assert (await use(*[StatusCode.UNAVAILABLE] * 3))[1] == "unknown" and len(service.calls) == 3
    # The first send may have had its effect, whatever is said of the second.
    assert (await use(StatusCode.UNAVAILABLE, StatusCode.NOT_FOUND))[1] == "unknown"


async def test_a_server_that_dies_in_a_call_stays_down_and_comes_back(service, start):
    use = await start(connect_timeout=2)
    using = asyncio.create_task(use(HANG))
    await service.entered.wait()
    await service.server.stop(None)
    assert (await using)[1] == "unknown"
    text, outcome = await use()
    assert outcome is None and "was not sent" in text
    await service.start(service.address)
    while (result := await use())[0] == text:
        assert service.calls == []
    assert result == ("ok", None)


async def test_the_timeout_is_the_deadline(service, start):
    service.info.timeout, service.info.retry_safe = 60, True
    using = asyncio.create_task((await start())(HANG))
    await service.entered.wait()
    skip_ahead(60)
    text, outcome = await using
    assert outcome == "unknown" and "timed out after 60 s" in text
    await service.left.wait()
    (remaining,) = service.remaining
    assert remaining < 61


@pytest.mark.parametrize(("stated", "added"), [(True, False), (False, True), (False, ["act"])])
async def test_either_side_can_require_approval(service, start, client, stated, added):
    service.info.approval = stated
    await start(approval=added)
    assert [request.tool for request in (await client.run("a", "Go")).pending] == ["act"]
    assert service.calls == []


async def test_a_result_holds_only_text_and_inline_images(start):
    use = await start()
    image = pb.Block(image=pb.Image(media_type="image/png", data=b"\x89PNG"))
    others = [pb.Block(image={"media_type": "image/png", "blob_id": "b"}), pb.Block(tool_use={"name": "act"})]
    text, _ = await use(pb.CallToolResponse(content=[image, *others], is_error=True, meta_json="[]"))
    assert use.finished.result.content[0] == image and use.finished.result.is_error
    assert text.count("cannot be shown") == 2 and "not a JSON object" in use.finished.meta_json
    await use(pb.CallToolResponse(meta_json='{"id":9007199254740993}', end_turn="Enough."))
    assert (use.outcome.answer, use.finished.meta_json) == ("Enough.", '{"id":9007199254740993}')


@pytest.mark.parametrize(
    ("info", "options", "words"),
    [
        ({"input_schema_json": "{"}, {}, "schema of 'act' is not JSON"),
        ({"input_schema_json": '{"type":"array"}'}, {}, 'must have "type": "object"'),
        ({"input_schema_json": '{"type":"object","required":1}'}, {}, "not a JSON Schema"),
        ({"name": "two words"}, {}, "cannot name a tool"),
        ({"timeout": 0}, {}, "above 0"),
        ({}, {"approval": ["atc"]}, "no tool 'atc'"),
    ],
)
async def test_a_bad_description_stops_the_start(service, info, options, words):
    service.info.MergeFrom(pb.ToolInfo(**info))
    with pytest.raises(StartupError, match=words):
        async with ToolServer(service.address, **options).connect():
            pass


async def test_a_server_that_is_down_stops_the_start(service):
    await service.server.stop(None)
    with pytest.raises(StartupError, match=service.address):
        async with ToolServer(service.address, connect_timeout=0.05).connect():
            pass


@pytest.mark.parametrize(
    ("address", "options", "words"),
    [
        ("http://127.0.0.1:7480", {}, "HOST:PORT"),
        ("tools.invalid:7480", {}, "unencrypted"),
        ("127.0.0.1:7480", {"token": "a\nb"}, "one word"),
        ("127.0.0.1:7480", {"approval": "act"}, "a list"),
        ("127.0.0.1:7480", {"timeout": 0}, "above 0"),
    ],
)
def test_bad_options_are_refused_before_any_connection(address, options, words):
    with pytest.raises(ValueError, match=words):
        ToolServer(address, **options)
