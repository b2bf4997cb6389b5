import asyncio

import grpc
import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_client.v1.store_service_pb2_grpc import StoreServiceStub
from noeta_server import Agent, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.telemetry.tracing import traced_by
from tests.support.agents import reply
from tests.support.waiting import Payments, delegate

IDS = f"{'a1' * 16}-{'b2' * 8}"


def recording(**options):
    provider, exporter = TracerProvider(**options), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider, exporter


@pytest.fixture
def traces():
    provider, exporter = recording()
    with traced_by(provider):
        yield provider.get_tracer("test"), exporter.get_finished_spans


async def finish(runner):
    """A claim's span ends just after its caller has the outcome."""
    runner.drain()
    await runner.wait()


def ancestry(spans, name):
    by_id = {span.context.span_id: span for span in spans}
    span, names = next(span for span in spans if span.name == name), []
    while span := span.parent and by_id.get(span.parent.span_id):
        names.append(span.name)
    return names


async def test_one_trace_runs_from_the_caller_through_workflows_children_and_tools(client, host, traces):
    tracer, finished = traces

    @tool
    def look() -> str:
        with tracer.start_as_current_span("inside"):
            return "seen"

    @workflow
    async def flow(ctx, text):
        await ctx.step("prepare", lambda: 1)
        return (await ctx.wave("work", [ctx.task("parent", text)]))[0].answer

    last = reply("Seen.", uncached=5, cache_read=20, cache_write=100, output=7)
    child = Agent("child", ScriptedModel([call("look"), last]), tools=[look])
    runner = await host(flow, Agent("parent", ScriptedModel([delegate("child"), "Done."]), subagents=[child]))
    with tracer.start_as_current_span("caller"):
        assert (await client.run("flow", "Go")).answer == "Done."
    await finish(runner)

    spans = finished()
    assert len({span.context.trace_id for span in spans}) == 1
    assert ancestry(spans, "inside") == [
        "execute_tool look",
        "invoke_agent child",
        "execute_tool delegate",
        "invoke_agent parent",
        "invoke_workflow flow",
        "caller",
    ]
    assert ancestry(spans, "execute_tool prepare") == ["invoke_workflow flow", "caller"]
    assert all(span.status.is_ok for span in spans)
    [chat] = [span for span in spans if span.attributes.get(conventions.GEN_AI_USAGE_OUTPUT_TOKENS) == 7]
    assert chat.attributes[conventions.GEN_AI_USAGE_INPUT_TOKENS] == 125
    assert chat.attributes[conventions.GEN_AI_OPERATION_NAME] == "chat"
    used = {key for span in spans for key in span.attributes if key.startswith("gen_ai.")}
    assert used <= {value for name, value in vars(conventions).items() if name.startswith("GEN_AI_")}


async def test_a_task_with_no_callers_trace_keeps_one_across_runners(client, host, traces):
    agent = Agent("payer", ScriptedModel([call("pay", amount=5), "Paid."]), tools=[Payments().tool])
    first = await host(agent)
    task_id = await client.create("payer", "Pay")
    request = (await client.wait(task_id)).pending[0]
    await finish(first)
    second = await host(agent)
    await client.answer(task_id, request.request_id, decision="allow")
    assert (await client.wait(task_id)).answer == "Paid."
    await finish(second)
    spans = traces[1]()
    assert [span.name for span in spans].count("invoke_agent payer") >= 2
    assert len({span.context.trace_id for span in spans}) == 1


async def test_the_sampler_decides_unless_the_caller_has(client, host):
    provider, exporter = recording(sampler=ParentBased(ALWAYS_OFF))
    with traced_by(provider):
        runner = await host(Agent("desk", ScriptedModel(["Hello."])))
        await client.run("desk", "Hi")
        with TracerProvider().get_tracer("test").start_as_current_span("caller") as caller:
            await client.run("desk", "Hi")
        await finish(runner)
    assert {span.context.trace_id for span in exporter.get_finished_spans()} == {caller.context.trace_id}


async def stored(client, task_id):
    first, *_ = await client.events(task_id)
    return first.event.task_created.traceparent


async def test_a_repeat_keeps_the_first_trace_and_an_untraced_runner_passes_it_on(server, client, host):
    child = Agent("child", ScriptedModel(["Helped."]))
    await host(Agent("parent", ScriptedModel([delegate("child"), "Done."]), subagents=[child]))

    def create():
        span = TracerProvider().get_tracer("test").start_as_current_span("caller")
        with SyncClient(server.address, token=server.token) as sync, span as caller:
            return sync.run("parent", "Go", dedupe_key="once").task_id, f"{caller.context.trace_id:032x}"

    (task_id, trace_id), (again, _) = await asyncio.to_thread(create), await asyncio.to_thread(create)
    [spawned] = await client.tasks(parent_id=task_id)
    assert again == task_id and trace_id in await stored(client, task_id)
    assert await stored(client, spawned.id) == await stored(client, task_id)


async def test_only_a_well_formed_traceparent_is_kept(server, client, host):
    await host(Agent("desk", ScriptedModel([])))
    cases = {
        f"00-{IDS}-01": f"00-{IDS}-01",
        f"01-{IDS}-00-more": f"00-{IDS}-00",
        f"00-{IDS}-01-more": "",
        f"ff-{IDS}-01": "",
        f"00-{'0' * 32}-{'b2' * 8}-01": "",
        "nonsense": "",
    }
    async with grpc.aio.insecure_channel(server.address) as channel:
        for sent, kept in cases.items():
            metadata = [("authorization", f"Bearer {server.token}"), ("traceparent", sent)]
            responses = StoreServiceStub(channel).Create(pb.CreateRequest(agent="desk"), metadata=metadata)
            [response] = [response async for response in responses]
            assert await stored(client, response.accepted.task_id) == kept


async def test_a_tasks_secrets_stay_out_of_its_spans(client, host, traces):
    tracer, finished = traces
    secret, seen = "Zq7planted-key", []

    def blurt(value):
        seen.append(value)
        raise ValueError(value)

    @tool
    async def tell(ctx) -> str:
        return ctx.secrets["key"]

    @tool
    async def fail(ctx) -> str:
        blurt(ctx.secrets["key"])

    @workflow
    async def flow(ctx, text):
        await ctx.task("a", text)
        await ctx.step("blurt", lambda: blurt(ctx.secrets["key"]))

    runner = await host(
        flow, Agent("a", ScriptedModel([call("tell"), call("fail"), "Done."]), tools=[tell, fail])
    )
    with tracer.start_as_current_span("caller"):
        await client.run("flow", "Go", secrets={"key": secret})
    await finish(runner)
    assert seen == [secret, secret]
    assert {"execute_tool tell", "execute_tool fail", "invoke_workflow flow"} <= {
        each.name for each in finished()
    }
    assert secret not in "".join(each.to_json() for each in finished())
