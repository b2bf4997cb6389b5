import pytest

from noeta_server import Agent
from noeta_server.models import ModelError, ScriptedModel


def refuse(request):
    raise ModelError("no credit: top up")


@pytest.mark.parametrize(("one_shot", "status"), [(True, "failed"), (False, "waiting")])
async def test_a_failed_task_or_turn_has_a_reason(client, host, one_shot, status):
    await host(Agent("a", ScriptedModel(refuse)))
    outcome = await client.run("a", "Go", config={"one_shot": one_shot})
    assert (outcome.status, outcome.reason) == (status, "llm_error")
    assert outcome.error == "llm_error: no credit: top up"
    assert (await client.wait(outcome.task_id)).reason == "llm_error"
    assert [task.reason for task in await client.tasks()] == ["llm_error"]


async def test_an_answer_or_a_cancel_has_no_reason(client, host):
    await host(Agent("a", ScriptedModel(["note: all is well"])))
    task = await client.create("a", "Go")
    assert (await client.wait(task)).reason == ""
    await client.cancel(task, "llm_error: these are a person's words")
    outcome = await client.wait(task)
    assert outcome.error.startswith("llm_error")
    assert outcome.reason == (await client.get(task)).reason == ""
