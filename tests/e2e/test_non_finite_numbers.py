"""JSON has no NaN or infinities. They are refused, or shown by name, and never turn into null."""

import json
import math
from dataclasses import dataclass

import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeta_client import InvalidRequest, codec
from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent, tool, workflow
from noeta_server.models import OpenAIChatModel, ScriptedModel, call
from noeta_server.tools import ToolOutput
from tests.support.agents import crash
from tests.support.workflows import parked

VALUES = st.recursive(
    st.none() | st.floats() | st.integers() | st.sampled_from(["null", 2**70, 0xCB7FF0]),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=6,
)


@dataclass
class Stats:
    mean: float
    note: str | None = None


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(VALUES)
def test_data_is_kept_or_refused_just_as_strict_json_would(data):
    try:
        expected = json.loads(json.dumps(data, allow_nan=False))
    except ValueError:
        with pytest.raises(InvalidRequest, match="JSON cannot hold"):
            codec.from_builtins({"data": [data]}, pb.External)
    else:
        assert json.loads(codec.from_builtins({"data": [data]}, pb.External).data_json) == [expected]


async def test_client_input_is_refused_with_its_place(client):
    with pytest.raises(InvalidRequest, match=r"body\.data: \$\.runs\[1\]\.mean is NaN"):
        await client.signal("task", "stats", {"runs": [None, Stats(math.nan)]})
    with pytest.raises(InvalidRequest, match=r"config: \$\.limit is Infinity"):
        await client.create("desk", config={"limit": math.inf, "half a pair": "\ud800"})
    with pytest.raises(InvalidRequest, match=r"output_schema: \$\.minimum is -Infinity"):
        await client.run("desk", "Go", config={"output_schema": {"minimum": -math.inf}})


def test_a_models_extra_body_is_refused():
    with pytest.raises(ValueError, match=r"extra_body\.temperature is NaN"):
        OpenAIChatModel("any", extra_body={"temperature": math.nan})


async def test_the_model_and_people_are_shown_their_names(client, host):
    @tool
    async def measure():
        return [Stats(math.nan), math.inf, -math.inf]

    @tool
    async def plot():
        return ToolOutput("Plotted.", meta={"top": math.inf})

    await host(Agent("a", ScriptedModel([call("measure"), call("plot"), "Done."]), tools=[measure, plot]))
    log = await client.events((await client.run("a", "Go")).task_id)
    measured, plotted = [each.event.tool_finished for each in log if each.event.HasField("tool_finished")]
    assert text_of(measured.result.content) == '[{"mean":"NaN","note":null},"Infinity","-Infinity"]'
    assert plotted.meta_json == '{"top":"Infinity"}'


async def test_what_a_program_would_read_back_fails_with_its_place(client, host):
    @workflow
    async def flow(ctx, text):
        return {"best": math.inf}

    @tool
    async def tally(ctx):
        ctx.record("mean", [math.nan])

    await host(flow, Agent("a", ScriptedModel([call("tally"), "Done."]), tools=[tally]))
    assert "$.best is Infinity" in (await client.run("flow", "answer")).error
    log = await client.events((await client.run("a", "Go")).task_id)
    assert any("$[0] is NaN" in text_of(each.event.tool_finished.result.content) for each in log)


async def test_editing_a_steps_argument_from_one_to_another_runs_it_again(client, host):
    def flow(limit):
        async def flow(ctx):
            return await ctx.step("show", str, limit, read_only=True) + await ctx.signal("go")

        return workflow(flow, version=str(limit))

    runner = await host(flow(math.inf))
    await parked(client, task_id := await client.create("flow", "Go"))
    await crash(runner)
    await host(flow(-math.inf))
    await client.signal(task_id, "go", "!")
    assert (await client.wait(task_id)).answer == "-inf!"


class Score(pydantic.BaseModel):
    best: float


async def test_a_steps_result_keeps_them_whatever_its_type(client, host):
    def record() -> Stats:
        return Stats(math.nan)

    def model() -> Score:
        return Score(best=math.inf)

    def plain():
        return {"all": [-math.inf, math.nan, "NaN", None]}

    @workflow
    async def flow(ctx, text):
        return repr([await ctx.step(each.__name__, each) for each in (record, model, plain)])

    await host(flow)
    assert (await client.run("flow", "Go")).answer == repr([record(), model(), plain()])
