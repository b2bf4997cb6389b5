"""Tools that make a task wait, and ways to see what it waits for."""

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word
from noeta_server import ToolContext, tool
from noeta_server.models import call
from tests.support.agents import until

COLOUR = {"id": "colour", "question": "Which colour?", "options": [{"label": "red"}, {"label": "blue"}]}
RED = {"answers": {"colour": {"selected": ["red"]}}}
ASK = call("ask_user", questions=[COLOUR])


class Payments:
    """`pay` needs approval, and `made` lists the amounts that it ran with."""

    def __init__(self):
        self.made = []

        @tool(approval=True)
        async def pay(amount: int) -> str:
            self.made.append(amount)
            return f"paid {amount}"

        self.tool = pay


@tool
async def remind(ctx: ToolContext, seconds: float, text: str = "", name: str = "reminder") -> str:
    ctx.set_timer(name, seconds, text)
    return "set"


def delegate(agent, task="Do it", **options):
    return call("delegate", agent=agent, task=task, **options)


async def asked(client, task_id):
    """The open requests, once the task has stopped for them."""
    outcome = await client.wait(task_id)
    assert outcome.status == "waiting" and outcome.pending, outcome
    return outcome.pending


async def until_taken(client, task_id, kind):
    """The first inbox item of that kind to reach the log."""
    after = 0
    while True:
        recorded = await until(client, task_id, "InputTaken", after)
        after = recorded.seq
        for item in recorded.event.input_taken.items:
            if item.body.HasField(kind):
                return item


def waits(events):
    """What each Waiting in a log is for, such as "approval"."""
    ons = [each.event.waiting.on for each in events if each.event.HasField("waiting")]
    return [enum_word(pb.WaitOn, on) for on in ons]
