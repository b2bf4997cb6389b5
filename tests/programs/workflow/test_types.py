from pathlib import Path
from typing import Annotated
from uuid import UUID, uuid4

import numpy as np
from pydantic import BaseModel, Field, field_validator

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json
from noeta_server import Agent, ToolOutput, tool, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.sdk.workflow import TaskResult, arguments
from tests.support.agents import Recording, results, spoken
from tests.support.workflows import parked


class Order(BaseModel):
    cents: int = Field(gt=0, alias="amount")
    id: UUID = Field(default_factory=uuid4)


class Receipt(BaseModel):
    file: Path = Field(serialization_alias="path")


class Reply(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def even(cls, value):
        if value % 2:
            raise ValueError("it must be even")
        return value


async def test_input_and_steps_are_typed_and_the_same_on_replay(client, deploy):
    seen, paid = [], []

    def pay(order) -> Receipt:
        paid.append(order)
        return Receipt(file=Path("a"))

    @workflow
    async def flow(ctx, order: Order):
        receipt = await ctx.step("pay", pay, order)
        seen.append((order, receipt, await ctx.step("odd", lambda: [np.array([1, 2]).mean(), 1j])))
        await ctx.signal("go")
        return order

    await deploy(flow)
    assert "greater than 0" in (await client.run("flow", '{"amount": 0}')).error
    await parked(client, task_id := await client.create("flow", '{"amount": 5}'))
    await deploy(flow)
    await client.signal(task_id, "go")
    assert [(await client.wait(task_id)).output(Order)] == paid
    assert len(seen) > 1 and all(each == (paid[0], Receipt(file=Path("a")), [1.5, "1j"]) for each in seen)


async def test_an_answer_is_validated_by_its_type_and_reaches_the_workflow(client, host):
    model = Recording(['{"cents": 3}', '```json\n{"cents": 4}\n```'])
    desk = Agent("desk", model, output_type=Reply)

    @workflow
    async def child(ctx, reply: Reply) -> list[Reply]:
        return [reply]

    @workflow
    async def flow(ctx, text: Annotated[str, Field(max_length=2)]):
        [result] = await ctx.wave("all", [ctx.task(child, (await ctx.task(desk, text)).output)])
        return result.output[0].cents

    await host(desk, child, flow)
    assert (await client.run("flow", "Go")).output(int) == 4
    assert "it must be even" in spoken(model.requests[-1].messages)[-1]
    assert "cents" in model.requests[0].output_schema_json
    assert "at most 2" in (await client.run("flow", "Too long")).error


async def test_an_answer_that_never_fits_fails_and_meta_is_kept(client, host):
    act = tool(lambda: ToolOutput("ok", meta={"file": Path("a")}), name="act")
    await host(Agent("a", ScriptedModel([call("act"), *["{}"] * 4]), tools=[act], output_type=Reply))
    outcome = await client.run("a", "Go")
    assert (outcome.status, outcome.reason) == ("failed", "invalid_output")
    assert from_json(results(await client.events(outcome.task_id))[0].meta_json) == {"file": "a"}


def test_reading_a_result_does_not_change_it_as_a_steps_argument():
    result = TaskResult("t", "done", "7")
    arguments.write_digests(before := pb.StepStarted(), {"result": result})
    result.read_with(int)
    assert result.output == 7
    arguments.write_digests(after := pb.StepStarted(), {"result": result})
    assert after == before
