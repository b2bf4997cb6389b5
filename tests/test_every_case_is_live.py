"""Every case of the contract's oneofs is written by the running product."""

from google.protobuf.message import Message

from noeta_client import v1 as pb
from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.plugins import Deny, Plugin, Questions
from tests.support.agents import Stalling, reply, until

ONEOFS = {pb.Event: "type", pb.InboxBody: "kind", pb.CoreRecord: "kind"}


def cases_in(message):
    if oneof := ONEOFS.get(type(message)):
        yield f"{type(message).__name__}.{message.WhichOneof(oneof)}"
    for field, value in message.ListFields():
        for each in value if field.is_repeated else [value]:
            if isinstance(each, Message):
                yield from cases_in(each)


class Censor(Plugin):
    name = "censor"

    def on_input(self, view, item):
        return Deny("no") if "forbidden" in str(item) else None


@tool(approval=True, deferred=True)
async def remind(ctx: ToolContext) -> str:
    ctx.set_timer("never", 3600)
    ctx.clear_timer("never")
    ctx.set_timer("soon", 0, "Time is up")
    return "set"


async def test_real_scenarios_produce_every_case(client, host):
    faults = [ModelError("overloaded", "transient")]
    script = [
        [pb.Block(thinking=pb.Thinking(text="Hm.")), call("load_tools", names=["remind"])],
        [call("remind"), call("ask_user", questions=[{"id": "q", "question": "Why?"}])],
        call("delegate", agent="child", task="Help"),
        reply("Half", pb.STOP_REASON_MAX_TOKENS),
        " done.",
        "Reminded.",
    ]

    def flaky(request):
        if faults:
            raise faults.pop()
        return script[request.replies] if request.purpose == "turn" else "A summary."

    child, stalling = Agent("child", ScriptedModel(["Helped."])), Stalling()
    busy = Agent(
        "busy", ScriptedModel(flaky), tools=[remind], plugins=[Questions(), Censor()], subagents=[child]
    )
    await host(busy, Agent("stalling", stalling), retry_delay_s=0.001)

    task_id = await client.create("busy", "Go", images=[pb.Image(media_type="image/png", data=b"\x89PNG")])
    await client.answer(task_id, (await client.wait(task_id)).pending[0].request_id, decision="allow")
    question = (await client.wait(task_id)).pending[0]
    await client.answer(task_id, question.request_id, data={"answers": {"q": {"other": "Because"}}})
    assert (await client.wait(task_id)).answer == "Reminded."
    await client.signal(task_id, "config", {"max_turns": 5})
    for text in ("forbidden", "/compact", "This runs out of script"):
        await client.send(task_id, text)
        await client.wait(task_id)
    stopped = await client.create("stalling", config={"budget": {"tokens": 1}})
    await client.set_budget(stopped, tokens=1000)
    await client.send(stopped, "Go")
    await stalling.entered.wait()
    await client.cancel(stopped, turn_only=True)
    await until(client, stopped, "core/turn_stopped")

    logs = [await client.events(task.id) for task in await client.tasks()]
    produced = {case for log in logs for recorded in log for case in cases_in(recorded)}
    declared = {
        f"{kind.__name__}.{field.name}"
        for kind, oneof in ONEOFS.items()
        for field in kind.DESCRIPTOR.oneofs_by_name[oneof].fields
    }
    assert produced == declared
