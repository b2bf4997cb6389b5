"""A test of an app calls another service only if it asks to."""

import pytest

from noeta_server import RemoteAgent
from noeta_server.models import ScriptedModel
from noeta_server.testing import stack
from tests.support.remote_agents import lead_of, said

# It counts as another machine, and nothing is ever sent to it.
ELSEWHERE = "https://billing.invalid"


@pytest.mark.parametrize(
    ("models", "answer"),
    [(None, "stack(model={'billing': ...})"), ({"billing": ScriptedModel(["Refunded."])}, "Refunded.")],
)
async def test_a_remote_agent_is_replaced_or_refused(models, answer):
    lead = lead_of(ELSEWHERE)
    async with stack(lead, model=models) as client:
        assert said(await client.run("lead", "go")).endswith(answer)
    assert isinstance(lead.subagents[0], RemoteAgent)


@pytest.mark.long
async def test_a_remote_agent_that_the_test_gives_is_called(remote):
    async with stack(lead_of(ELSEWHERE), model={"billing": RemoteAgent("billing", remote.url)}) as client:
        assert said(await client.run("lead", "go")) == "Did: Refund A-17"


def test_a_stand_in_must_have_the_same_name():
    with pytest.raises(TypeError, match="RemoteAgent named 'billing'"):
        stack(lead_of(ELSEWHERE), model={"billing": RemoteAgent("other", ELSEWHERE)})
