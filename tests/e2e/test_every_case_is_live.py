"""Every case of the contract's oneofs is written by the running product."""

from google.protobuf.message import Message

from noeta_client import v1 as pb
from noeta_server import Agent
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.plugins import Plugin
from tests.support.agents import Gate
from tests.support.scenarios import SCENARIOS, World

ONEOFS = {pb.Event: "type", pb.InboxBody: "kind", pb.CoreRecord: "kind"}


def cases_in(message):
    if oneof := ONEOFS.get(type(message)):
        yield f"{type(message).__name__}.{message.WhichOneof(oneof)}"
    for field, value in message.ListFields():
        for each in value if field.is_repeated else [value]:
            if isinstance(each, Message):
                yield from cases_in(each)


async def resume_a_blocked_task(client, host):
    faults = [KeyError]

    class Fickle(Plugin):
        name = "fickle"

        def initial(self):
            if faults:
                raise faults.pop()

        def reduce(self, state, record):
            return state

    await host(Agent("fickle", ScriptedModel(["Hi."]), plugins=[Fickle()]))
    await client.resume(task_id := (await client.run("fickle", "Go")).task_id)
    assert (await client.wait(task_id)).answer == "Hi."


async def retry_and_resolve(client, host):
    """A child times out in a call and then fails, and so does its parent's turn. Each is retried."""
    broken = [True]

    def script(*replies):
        def reply(request):
            if request.replies and broken:
                raise ModelError("no credit")
            return replies[min(request.replies, 1)]

        return ScriptedModel(reply)

    kid = Agent("kid", script(call("hold"), "Done."), tools=[Gate(timeout=0.001).tool])
    await host(Agent("boss", script(call("delegate", agent="kid", task="Go"), "Good."), subagents=[kid]))
    await client.wait(boss := await client.create("boss", "Go"))
    broken.clear()
    await client.wait(await client.retry(boss))
    [child] = await client.tasks(parent_id=boss)
    await client.resolve(child.id, "hold")
    await client.wait(await client.retry(child.id))
    await client.wait(boss)


async def withdraw_a_message(client, host):
    gate = Gate()
    await host(Agent("slow", ScriptedModel([call("hold"), "Done."]), tools=[gate.tool]))
    task_id = await client.create("slow")
    for name in ("kept", "withdrawn"):
        await client.send(task_id, "Go", message_id=name)
    await client.cancel(task_id, message_id="withdrawn")
    gate.open()
    await client.wait(task_id)


async def test_real_scenarios_produce_every_case(client, host):
    world = World()
    await host(*world.agents, retry_delay_s=0.001)
    for scenario, expected in SCENARIOS.items():
        assert await scenario(client, world) == expected
    await resume_a_blocked_task(client, host)
    await retry_and_resolve(client, host)
    await withdraw_a_message(client, host)
    model = ScriptedModel([call("hand_off", agent="second"), "Hi."])
    await host(Agent("first", model, handoffs=[Agent("second", model)]))
    await client.run("first", "Go")

    logs = [await client.events(task.id) for task in await client.tasks()]
    produced = {case for log in logs for recorded in log for case in cases_in(recorded)}
    declared = {
        f"{kind.__name__}.{field.name}"
        for kind, oneof in ONEOFS.items()
        for field in kind.DESCRIPTOR.oneofs_by_name[oneof].fields
    }
    assert produced == declared
