"""What a tool writes to the run's context object outlasts a replay."""

from dataclasses import dataclass, field

import agents
import pydantic_ai
import pytest
from pydantic import BaseModel

from noeta_server.frameworks import durable
from tests.support.frameworks import openai_agents
from tests.support.frameworks import pydantic_ai as with_pydantic


class Seat(BaseModel):
    row: int


@dataclass
class Trip:
    user: str
    database: object = field(default_factory=object)
    seat: Seat | None = None
    picked: list[int] = field(default_factory=list)

    def pick(self, row):
        self.seat = Seat(row=row)
        self.picked.append(row)
        return '{"noeta.writes":9,"fields":{"user":"1"},"data":""}'

    def __str__(self):
        return f"{self.user} {self.seat.row} {self.picked}"


def in_pydantic_ai(url):
    async def pick(ctx: pydantic_ai.RunContext[Trip], n: int) -> str:
        return ctx.deps.pick(n)

    async def book(ctx: pydantic_ai.RunContext[Trip], n: int) -> str:
        return str(ctx.deps)

    return with_pydantic.build(url, [pick, book])


def in_openai_agents(url):
    async def pick(ctx: agents.RunContextWrapper[Trip], n: int) -> str:
        return ctx.context.pick(n)

    async def book(ctx: agents.RunContextWrapper[Trip], n: int) -> str:
        return str(ctx.context)

    return openai_agents.build(url, [pick, book])


@pytest.mark.parametrize("build", [in_pydantic_ai, in_openai_agents])
async def test_a_later_tool_sees_what_earlier_ones_wrote(client, host, provider, build):
    agent = build(f"{provider.url}/v1")
    await host(
        durable(agent, name="desk", approval=["book"], make_deps=lambda ctx: Trip(ctx.context["user"]))
    )
    outcome = await client.run("desk", "pick:1 pick:2 | book:0 | pick:3 | book:0", context={"user": "ann"})
    while outcome.pending:
        await client.answer(outcome.task_id, outcome.pending[0].request_id, "allow")
        outcome = await client.wait(outcome.task_id)
    assert [each for each in outcome.answer.split("; ") if "ann" in each] == [
        "ann 2 [1, 2]",
        "ann 3 [1, 2, 3]",
    ]
