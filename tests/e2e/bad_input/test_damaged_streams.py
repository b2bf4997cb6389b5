"""Whatever a provider streams, the try fails as a ModelError or gives a reply that can be sent back."""

import asyncio
import json

import pytest
from hypothesis import given

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.contract.text import to_json
from noeta_server import Agent
from noeta_server.kernel.agent.replies import reply_events
from noeta_server.kernel.agent.request import ModelRequest, ToolSpec
from noeta_server.kernel.agent.steps import StartTools
from noeta_server.models import ModelError, ScriptedModel
from tests.e2e.bad_input.mutations import RANDOMS, VALUES, mutated, sizes
from tests.support import agents
from tests.support.histories import play
from tests.support.providers import APIS, Call, MockProvider, Raw, Reply, Think, chat, messages, responses

WIRES = {"anthropic": messages, "openai": responses, "openai-chat": chat}
TOOLS = (ToolSpec("read", "Reads.", '{"type":"object"}'),)
REPLIES = [
    Reply([Think("Hm."), "A😀", Call("read", '{"a":1}', "a"), Call("read", "", "b")]),
    Reply([Think("Hm."), "Yes"]),
    Reply(["So", Call("read", '{"a', "a")], stop="length"),
    Reply(["No"], stop="refusal"),
    Reply(["Hal"], end="error"),
]


class Shown:
    def write(self, text, *, thinking=False):
        """Live text travels as a protobuf string."""
        pb.LiveText(text=text)


def request_of(task):
    return ModelRequest(messages=list(task.state.history.conversation.messages), tools=TOOLS)


def stream_of(api, model, reply):
    body = json.loads(to_json(model.encode(request_of(play([])))))
    events, final = WIRES[api].events(body, reply)
    return events + ([WIRES[api].STREAM_ERROR] if reply.end else final)


def framed(event):
    """The mock names an event after its type, which has to fit on a line."""
    named = isinstance(event, dict) and str(event.get("type")).isprintable()
    return event if named or event == "[DONE]" else json.dumps(event)


async def is_assembled(provider, model, events):
    task = play([])
    provider.script(Raw([framed(event) for event in events]))
    try:
        response = await model.complete(request_of(task), Shown())
    except ModelError as error:
        pb.Retry(error=str(error))
        return False
    task.add(pb.Event(model_called=pb.ModelCalled(attempt=1)))
    task.add(*reply_events(task.state, response))
    while isinstance(task.next_effect(), StartTools):
        task.act("answer")
    task.take("say")
    for recorded in task.log:
        codec.decode(codec.encode(recorded), pb.Recorded)
    await assert_accepted(provider, model, request_of(task))
    return True


async def assert_accepted(provider, model, request):
    provider.script("Fine.")
    try:
        await model.complete(request, Shown())
    except ModelError as error:
        # Only the provider can tell that a signature is damaged. The runner then drops the thinking.
        assert error.fault == "thinking", error
        request.messages = [
            pb.Message(role=m.role, content=[b for b in m.content if not b.HasField("thinking")])
            for m in request.messages
        ]
        await model.complete(request, Shown())


async def test_absurd_token_counts_do_not_stop_a_task(client, host):
    await host(Agent("a", ScriptedModel(lambda _: agents.reply("Yes", uncached=2**64 - 1, output=2**64 - 1))))
    task_id = await client.create("a")
    for _ in range(2):
        await client.send(task_id, "Hi")
        assert (await client.wait(task_id)).answer == "Yes"
    assert (await client.usage(task_id)).tokens >= 2**53
    assert [problem async for step in client.verify() for problem in step.problems] == []


@sizes(25, 300)
@pytest.mark.parametrize("api", APIS)
@pytest.mark.long
def test_a_damaged_stream_fails_the_try_or_gives_a_reply_that_can_be_sent_back(api, examples):
    with MockProvider() as provider, asyncio.Runner() as loop:
        model, seen = provider.model(api), set()
        streams = [stream_of(api, model, reply) for reply in REPLIES]

        @examples
        @given(RANDOMS, VALUES)
        def check(random, arbitrary):
            events = mutated(random, random.choice(streams), arbitrary)
            seen.add(loop.run(is_assembled(provider, model, events)))

        check()
    assert seen == {True, False}
