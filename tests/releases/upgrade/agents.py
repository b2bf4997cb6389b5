"""The agents in the stored data. What they do must not change, and they use only documented names.

A task's first message is its key in cases.py, and the names of its effects begin with that key.
"""

from noeta_server import Agent, ToolContext, tool
from noeta_server.models import ModelError, ScriptedModel, call
from noeta_server.plugins import Deny, Plugin, Questions
from tests.releases.upgrade import world


@tool
async def charge(label: str) -> str:
    world.start(f"{label}: charge")
    return "charged"


@tool(approval=True)
async def pay(label: str) -> str:
    world.start(f"{label}: pay")
    return "paid"


@tool
async def hang(label: str) -> str:
    world.start(f"{label}: hang")
    await world.hang_while_freezing()
    return "ran again"


@tool(retry_safe=True)
async def hang_safely(ctx: ToolContext, label: str) -> str:
    world.start(f"{label}: hang_safely", ctx.idempotency_key)
    await world.hang_while_freezing()
    return "ran again"


@tool
async def remind(ctx: ToolContext, label: str) -> str:
    world.start(f"{label}: remind")
    ctx.set_timer("later", 3600, "Time is up")
    return "set"


class TwoCharges(Plugin):
    name = "two_charges"

    def initial(self):
        return {"charges": 0}

    def reduce(self, state, record):
        return {"charges": state["charges"] + 1} if record.kind == "charged" else state

    def before_tool(self, view, call):
        return Deny("no more") if call.name == "charge" and view.state["charges"] >= 2 else None

    def after_tool(self, view, call, output):
        if call.name == "charge":
            view.record("charged")


def key_of(request):
    return request.messages[0].content[0].text


def use(name, suffix=""):
    return lambda request: call(name, label=key_of(request) + suffix)


def delegate(to, **options):
    return lambda request: call("delegate", agent=to, task=f"{key_of(request)}/child", **options)


def report(request):
    """Answer with the tool results, so that the answer shows whether the conversation survived."""
    blocks = [block for message in request.messages for block in message.content]
    results = [block.tool_result for block in blocks if block.HasField("tool_result")]
    return " ".join("error" if result.is_error else result.content[0].text for result in results)


def recall(request):
    said = " ".join(block.text for message in request.messages for block in message.content)
    return f"summary: {'The story so far.' in said}, results: {report(request)}"


def heard(request):
    return f"heard the answer: {'Because' in report(request)}"


def refuse(request):
    raise ModelError("no credit")


def refuse_once(request):
    if world.count(f"{key_of(request)}: reply {request.replies}") == 1:
        refuse(request)
    return use("pay")(request)


def overloaded(request):
    if world.freezing:
        raise ModelError("overloaded", "transient")
    return report(request)


def stall(request):
    """Marks a model call that is in flight when the runner stops."""
    return report(request)


def agent(name, *script, **options):
    """Each line of the script is a reply, or a function of the request that makes one."""

    async def reply(request):
        if request.purpose != "turn":
            world.start(f"{key_of(request)}: summary")
            return "The story so far."
        line = script[request.replies]
        # A model call that got no reply may be made again.
        key = "unanswered" if line in (stall, overloaded) else None
        world.start(f"{key_of(request)}: reply {request.replies}", key)
        if line is stall:
            await world.hang_while_freezing()
        return line(request) if callable(line) else line

    return Agent(name, ScriptedModel(reply), tools=[charge, pay, hang, hang_safely, remind], **options)


payer = agent("payer", use("charge"), use("pay"), report)
question = call("ask_user", questions=[{"id": "why", "question": "Why?"}])
# A log gets a snapshot only once it is much longer than its conversation.
many_charges = [use("charge", f" {number}") for number in range(32)]

AGENTS = [
    payer,
    agent("worker", use("charge"), report),
    agent("talker", use("charge"), "Hello.", use("pay"), report),
    agent("asker", use("charge"), question, heard, plugins=[Questions()]),
    agent("boss", delegate("payer"), report, subagents=[payer]),
    agent("hands_off", delegate("payer", background=True), "Started.", "Heard.", subagents=[payer]),
    agent("sleeper", use("remind"), "Set.", "Woke."),
    agent(
        "limited",
        *(use("charge", " 1"), use("pay"), use("charge", " 2"), use("charge", " 3"), report),
        plugins=[TwoCharges()],
    ),
    agent("long_talker", *many_charges, "Hello.", use("pay"), recall),
    agent("hanger", use("charge"), use("hang"), report),
    agent("safe_hanger", use("charge"), use("hang_safely"), report),
    agent("staller", use("charge"), stall),
    agent("retrier", use("charge"), overloaded),
    agent("failer", use("charge"), refuse),
    agent("flaky", use("charge"), refuse_once, report),
]
