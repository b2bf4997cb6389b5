"""The OpenAI Agents SDK's function tools and MCP servers."""

import asyncio
import base64
import datetime
import io
from contextlib import aclosing

import agents
import pytest
from agents import Agent, function_tool
from agents.mcp import MCPServerStreamableHttp
from PIL import Image
from pydantic import BaseModel

from noeta_server.frameworks import durable
from tests.support.agents import crash, results
from tests.support.frameworks.openai_agents import model_at
from tests.support.providers import Call
from tests.support.servers.mcp_site import Site

pytestmark = pytest.mark.long


@pytest.fixture
def make(provider):
    return lambda *tools, **options: Agent(
        "desk", model=model_at(f"{provider.url}/v1"), tools=list(tools), **options
    )


async def test_an_approval_policy_is_asked_once_for_each_call(client, host, make, shop):
    asked = []

    async def is_large(context, arguments, call_id):
        asked.append(arguments["n"])
        return arguments["n"] > 5

    await host(durable(make(function_tool(shop.tools[0], needs_approval=is_large))))
    task = await client.create("desk", "pay:1 | pay:9 | pay:8")
    [request] = (await client.wait(task)).pending
    await client.answer(task, request.request_id, "allow", arguments={"n": 7})
    [request] = (await client.wait(task)).pending
    await client.answer(task, request.request_id, "deny")
    answer = (await client.wait(task)).answer
    assert answer.startswith("1: paid 1; paid 7\n") and "; This call did not run" in answer
    assert asked == [1, 9, 8] and shop.starts == {("pay", 1): 1, ("pay", 7): 1}


async def test_failures_and_timeouts_are_told_as_the_tool_says(client, host, make, shop):
    def fail(n: int) -> str:
        raise KeyError(n)

    async def hang(n: int) -> str:
        return await asyncio.Future()

    agent = make(
        function_tool(fail, failure_error_function=lambda context, error: f"no {error}"),
        function_tool(fail, name_override="crash", failure_error_function=None),
        function_tool(hang, timeout=0.01, timeout_error_function=lambda context, error: "too slow"),
        function_tool(shop.tools[0]),
    )
    await host(durable(agent))
    outcome = await client.run("desk", "fail:1 | hang:2 | pay:3")
    assert outcome.answer == "1: no 1; too slow; paid 3"
    assert [each.result.is_error for each in results(await client.events(outcome.task_id))] == [
        True,
        True,
        False,
    ]
    assert (await client.run("desk", "crash:1")).reason == "framework_error"


class Receipt(BaseModel):
    day: datetime.date


@pytest.mark.parametrize(
    "value",
    [
        Receipt(day=datetime.date(2020, 1, 2)),
        {"a": [1, None]},
        {1: (2, b"\xff")},
        None,
    ],
    ids=lambda value: type(value).__name__,
)
async def test_the_model_is_told_what_it_would_be_told_without_noeta(client, host, make, provider, value):
    def get(n: int):
        return value

    agent = make(function_tool(get))
    await host(durable(agent))
    assert (await client.run("desk", "get:1")).status == "done"
    durably = provider.requests[-1].body["messages"][-1]["content"]
    async for _ in agents.Runner.run_streamed(agent, "get:1").stream_events():
        pass
    assert durably == provider.requests[-1].body["messages"][-1]["content"]


async def test_a_tool_s_image_stays_an_image(client, host, provider):
    def get():
        return agents.ToolOutputImage(image_url=url)

    Image.new("L", (8, 8)).save(picture := io.BytesIO(), "PNG")
    url = f"data:image/png;base64,{base64.b64encode(picture.getvalue()).decode()}"
    model = model_at(f"{provider.url}/v1", agents.OpenAIResponsesModel)
    await host(durable(Agent("desk", model=model, tools=[function_tool(get)])))
    provider.first += [[Call("get")], "Seen."]
    assert (await client.run("desk", "look")).answer == "Seen."
    assert provider.requests[-1].body["input"][-1]["output"] == [{"type": "input_image", "image_url": url}]


async def test_a_tool_s_object_may_be_the_answer(client, host, make):
    def get(n: int):
        return Receipt(day=datetime.date(2020, 1, n))

    await host(durable(make(function_tool(get), output_type=Receipt, tool_use_behavior="stop_on_first_tool")))
    assert (await client.run("desk", "get:2")).answer == '{"day":"2020-01-02"}'


@pytest.fixture
async def site():
    yield (site := Site())
    await site.aclose()


async def retried(client, task, after=0):
    async with aclosing(client.watch(task, after=after)) as log:
        async for each in log:
            if each.event.extension_recorded.core.HasField("retry"):
                return


async def test_an_mcp_server_that_is_down_parks_the_task(client, host, make, provider, site):
    def app():
        server = MCPServerStreamableHttp(
            {"url": site.url}, cache_tools_list=True, require_approval="always", use_structured_content=True
        )
        return durable(make(mcp_servers=[server]))

    runner = await host(app(), retry_delay_s=0.02)
    provider.first.append([Call("echo", '{"text":"hi"}')])
    task = await client.create("desk", "echo")
    await retried(client, task)
    await site.start()
    [request] = (await client.wait(task)).pending
    await crash(runner)
    await host(app(), retry_delay_s=0.02)
    await site.stop()
    seen = len(await client.events(task))
    await client.answer(task, request.request_id, "allow")
    await retried(client, task, seen)
    await site.start()
    assert (await client.wait(task)).answer == '1: {"result": "hi"}'
    assert [method for method, _ in site.posts].count("tools/call") == 1
