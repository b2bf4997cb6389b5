import pytest

from noeta_client import v1 as pb
from noeta_server import Agent, tool
from noeta_server.models import ScriptedModel, call
from tests.support.data import exported


@tool(approval=True)
async def pay(amount: int) -> str:
    return "paid"


@pytest.fixture
async def archive(client, host):
    """An export's lines: a tree, approvals, a fork of a deleted task, a blob, posts and a schedule."""
    desk = Agent("desk", ScriptedModel([call("pay", amount=1), call("pay", amount=2), "Paid."]), tools=[pay])
    boss = Agent(
        "boss", ScriptedModel([call("delegate", agent="desk", task="Pay"), "Done."]), subagents=[desk]
    )
    await host(boss, desk, Agent("echo", ScriptedModel(lambda _: "Heard.")))
    waiting = await client.run("boss", "Go", config={"budget": {"tokens": 10**6}})
    (request,) = waiting.pending
    await client.answer(request.task_id, request.request_id, "allow")
    await client.wait(waiting.task_id)
    source = await client.run(
        "echo", "a", images=[pb.Image(media_type="image/png", data=b"\x89PNG\r\n\x1a\n")]
    )
    fork = await client.create("echo", "b", history_from=source.task_id)
    await client.wait(fork)
    await client.put_blob(b"kept", task_id=fork)
    await client.delete(source.task_id)
    unread = await client.create("echo", "c", queue="idle", dedupe_key="k")
    await client.signal(unread, "go", {"n": [1, 0.5]}, dedupe_key="m")
    await client.put_schedule("yearly", "0 0 1 1 *", "echo", "hi")
    return (await exported(client)).splitlines()
