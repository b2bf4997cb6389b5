"""What is particular to the OpenAI Agents SDK: models, hand-offs, nested agents, guardrails and tracing."""

import asyncio
import io
import json

import agents
import openai
import pytest
from agents import Agent, GuardrailFunctionOutput, RunConfig, Runner, function_tool
from agents.testing import ScriptedModel, assistant_message
from PIL import Image
from pydantic import BaseModel

from noeta_client import v1 as pb
from noeta_server.frameworks import durable
from tests.support.agents import crash
from tests.support.data import problems
from tests.support.frameworks import said
from tests.support.frameworks.openai_agents import model_at
from tests.support.providers import KEY, Call, Reply, Status, Think

long = pytest.mark.long


@pytest.fixture
def make(provider, shop):
    def make(name="desk", **options):
        tools = [function_tool(each) for each in shop.tools]
        return Agent(
            name, **{"model": model_at(f"{provider.url}/v1"), "instructions": name, "tools": tools} | options
        )

    return make


async def allow(client, task, **options):
    [request] = (await client.wait(task)).pending
    await client.answer(task, request.request_id, "allow", **options)
    return await client.wait(task)


async def replies(client, task):
    return [
        each.event.model_replied.response
        for each in await client.events(task)
        if each.event.HasField("model_replied")
    ]


@long
@pytest.mark.parametrize("responses", [True, False])
@pytest.mark.parametrize("named", [True, False])
async def test_a_model_is_a_name_or_an_object_over_either_api(client, host, make, provider, responses, named):
    url, options = f"{provider.url}/v1", {}
    model = model_at(url, agents.OpenAIResponsesModel if responses else agents.OpenAIChatCompletionsModel)
    if named:
        source = agents.OpenAIProvider(
            openai_client=openai.AsyncOpenAI(base_url=url, api_key=KEY), use_responses=responses
        )
        model, options = "test", {"run_config": RunConfig(model_provider=source)}
    agent = make(model=model)
    await host(durable(agent, approval=["pay"], run_options=options), retry_delay_s=0.001)
    provider.first += [
        Status(503),
        Reply(["Hal"], end="error"),
        [Think("Hm."), Call("pay", '{"n":1}')],
        "Paid.",
    ]
    task = await client.create("desk", "pay")
    assert (await allow(client, task)).answer == "Paid."
    called = [
        each.event.model_called.model
        for each in await client.events(task)
        if each.event.HasField("model_called")
    ]
    assert called == ["openai:test"] * 4 and len(provider.requests) == 4
    first, last = await replies(client, task)
    assert first.message.content[0].thinking.text == "Hm." and first.usage.cache_read == 20
    assert (first.stop_reason, last.stop_reason) == (pb.STOP_REASON_TOOL_USE, pb.STOP_REASON_END_TURN)


async def test_the_next_turn_starts_with_the_agent_that_last_answered(client, deploy, make, provider):
    greeted = []

    def app():
        desk, billing = make(), make("billing")
        desk.handoffs, billing.handoffs = (
            [agents.handoff(billing, on_handoff=lambda _: greeted.append(1))],
            [desk],
        )
        return durable(desk, approval=["pay"])

    await deploy(app())
    provider.first += [[Call("transfer_to_billing")], [Call("pay", '{"n":1}')], "Paid."]
    task = await client.create("desk", "pay")
    assert (await allow(client, task)).answer == "Paid." and greeted == [1]
    await deploy(app())
    provider.first += [[Call("transfer_to_desk")], "Back.", "Still here."]
    assert [(await client.ask(task, "more")).answer for _ in range(2)] == ["Back.", "Still here."]
    speakers = [said(each, "system")[0] for each in provider.requests]
    assert speakers == ["desk", "billing", "billing", "billing", "desk", "desk"]
    assert await problems(client) == []


@long
async def test_a_hand_off_s_filter_holds_for_later_turns(client, host, make, provider):
    def forget(data):
        return data.clone(input_history=data.input_history[-1:], pre_handoff_items=(), new_items=())

    await host(durable(make(handoffs=[agents.handoff(make("billing"), input_filter=forget)])))
    provider.first += ["Hello.", [Call("transfer_to_billing")]]
    task = await client.create("desk")
    for text in ("one", "two", "three"):
        await client.ask(task, text)
    assert said(provider.requests[-1]) == ["two", "three"]


@long
@pytest.mark.parametrize("on_stream", [None, lambda event: None])
async def test_agents_as_tools_ask_for_approval_and_repeat_nothing(
    client, deploy, make, provider, shop, on_stream
):
    def app():
        clerk = make("clerk")
        clerk.tools[0].needs_approval = True
        return durable(make(tools=[clerk.as_tool("clerk", "Pays.", on_stream=on_stream)]))

    await deploy(app())
    provider.first.append([Call("clerk", json.dumps({"input": f"look:{n} | pay:{n}"})) for n in (1, 2)])
    task = await client.create("desk", "both")
    while len(pending := (await client.wait(task)).pending) < 2:
        assert pending
    await deploy(app())
    for request in pending:
        await client.answer(task, request.request_id, "allow")
    assert (await client.wait(task)).answer == "1: 1: saw 1; paid 1; 1: saw 2; paid 2"
    assert list(shop.starts.values()) == [1] * 4 and len(provider.requests) == 8
    assert await problems(client) == []


@long
async def test_a_crash_in_an_agent_as_a_tool_loses_only_the_running_call(client, host, make, provider, shop):
    def app():
        return durable(make(tools=[make("clerk").as_tool("clerk", "Pays.")]))

    runner = await host(app())
    provider.first.append([Call("clerk", '{"input":"pay:1 | hold:2"}')])
    task = await client.create("desk", "go")
    await shop.entered.wait()
    await crash(runner)
    await host(app())
    answer = (await client.wait(task)).answer
    assert "paid 1" in answer and "outcome is unknown" in answer and list(shop.starts.values()) == [1, 1]


@long
async def test_agents_that_a_tool_runs_side_by_side_are_recorded(client, host, make, shop):
    @function_tool
    async def fan(n: int) -> str:
        runs = await asyncio.gather(*(Runner.run(make("clerk"), f"pay:{each}") for each in range(n)))
        return ", ".join(each.final_output for each in runs)

    await host(durable(make(tools=[fan])))
    outcome = await client.run("desk", "fan:2")
    assert outcome.answer == "1: 1: paid 0, 1: paid 1" and len(await replies(client, outcome.task_id)) == 6


@long
@pytest.mark.parametrize("parallel", [True, False])
async def test_a_guardrail_and_its_agent_run_once(client, host, make, provider, shop, parallel):
    judged = []

    @agents.input_guardrail(run_in_parallel=parallel)
    async def screen(context, agent, given):
        judged.append((await Runner.run(make("judge"), "look:9")).final_output)
        return GuardrailFunctionOutput(object(), False)

    await host(durable(make(input_guardrails=[screen]), approval=["pay"]))
    task = await client.create("desk", "pay:1")
    assert (await allow(client, task)).answer == "1: paid 1" and judged == ["1: saw 9"]
    assert len(await replies(client, task)) == len(provider.requests) == 4
    assert list(shop.starts.values()) == [1, 1] and await problems(client) == []


@long
async def test_a_message_that_trips_a_guardrail_is_left_out_of_later_turns(client, host, make, provider):
    @agents.input_guardrail(run_in_parallel=False)
    def polite(context, agent, given):
        return GuardrailFunctionOutput(None, "rude" in str(given))

    await host(durable(make(input_guardrails=[polite])))
    task = await client.create("desk")
    outcome = await client.ask(task, "rude")
    assert outcome.reason and "polite" in outcome.error and not provider.requests
    assert "polite" in (await client.wait(await client.retry(task))).error
    assert (await client.ask(task, "hello")).answer == "1: hello"


@long
async def test_an_answer_that_trips_a_guardrail_fails_the_turn(client, host, make):
    @agents.output_guardrail
    def discreet(context, agent, answer):
        return GuardrailFunctionOutput(None, "paid" in answer)

    await host(durable(make(output_guardrails=[discreet])))
    outcome = await client.run("desk", "pay:1")
    assert outcome.reason == "framework_error" and "Tripwire" in outcome.error


class Total(BaseModel):
    cents: int


@long
async def test_a_typed_answer_is_json_and_a_tool_has_the_context(client, host, make, provider):
    @function_tool
    def who(context: agents.RunContextWrapper[str]) -> str:
        return context.context

    agent = durable(make(tools=[who], output_type=Total), make_deps=lambda ctx: ctx.context["user"])
    await host(agent)
    provider.first += [[Call("who")], '{"cents": 5}']
    outcome = await client.run("desk", "total", context={"user": "ann"})
    assert agent.read_answer(outcome.answer) == Total(cents=5)
    assert said(provider.requests[-1], "tool") == ["ann"]


@long
async def test_an_image_reaches_the_model_in_later_turns_too(client, host, make, provider):
    await host(durable(make()))
    task = await client.create("desk")
    Image.new("L", (8, 8)).save(picture := io.BytesIO(), "PNG")
    await client.ask(task, "see", images=[pb.Image(media_type="image/png", data=picture.getvalue())])
    await client.ask(task, "again")
    assert all("data:image/png;base64," in each.text for each in provider.requests)


@long
async def test_nothing_is_traced_unless_asked_and_the_agent_still_runs_alone(client, host):
    class Seen(agents.TracingProcessor):
        def on_trace_start(self, each):
            traced.append(each)

        on_span_start = on_trace_start
        on_trace_end = on_span_end = shutdown = force_flush = lambda *_: None

    traced, model = [], ScriptedModel([[assistant_message("Hi.")]] * 3)
    agent = Agent("desk", model=model)
    agents.set_trace_processors([Seen()])
    try:
        await host(durable(agent), durable(agent, name="seen", run_options={"run_config": {"tracing": {}}}))
        assert (await client.run("desk", "hello")).answer == "Hi." and not traced
        assert (await client.run("seen", "hello")).answer == "Hi." and traced
        assert (await Runner.run(agent, "hello")).last_agent is agent and agent.model is model
    finally:
        agents.set_trace_processors([])


@pytest.mark.parametrize(
    "tool",
    [
        agents.HostedMCPTool({"type": "mcp", "server_label": "shop"}),
        agents.CodeInterpreterTool({"type": "code_interpreter", "container": "cntr_1"}),
        agents.LocalShellTool(lambda request: ""),
        agents.ShellTool(lambda request: ""),
        agents.ApplyPatchTool(object()),
    ],
    ids=lambda tool: type(tool).__name__,
)
def test_a_tool_that_a_replay_would_repeat_is_refused_however_deep_it_is(tool):
    deep = Agent("middle", tools=[Agent("deep", tools=[tool]).as_tool("deep", "")])
    with pytest.raises(ValueError, match=f"cannot be made durable with the {type(tool).__name__}"):
        durable(Agent("desk", tools=[agents.WebSearchTool()], handoffs=[agents.handoff(deep)]))


@pytest.mark.parametrize("option", ["session", "conversation_id", "context", "max_turn"])
def test_an_option_that_noeta_owns_is_refused(option):
    with pytest.raises(ValueError, match=option):
        durable(Agent("desk"), run_options={option: "x"})
