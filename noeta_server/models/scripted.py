"""A model that follows a script, for tests, demos and benchmarks."""

import inspect
from collections.abc import Awaitable, Callable, Sequence

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, to_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.sdk.model import Model, ModelError, ReplyStream

Reply = str | pb.Block | Sequence[str | pb.Block] | pb.ModelResponse
Script = Sequence[Reply] | Callable[[ModelRequest], Reply | Awaitable[Reply]]

_READY = (str, list)
_BYTES_PER_TOKEN = 4
_SUMMARY = "The earlier conversation was left out by a scripted model."


def call(name: str, /, **arguments: object) -> pb.Block:
    """A tool call in a scripted reply."""
    block = pb.Block()
    use = block.tool_use
    use.name, use.input_json = name, to_json(arguments)
    return block


class ScriptedModel(Model):
    """Replies from a list, picked by the count of replies so far, or from a function of the request."""

    def __init__(self, script: Script, *, name: str = "scripted", context_window: int | None = None) -> None:
        if isinstance(script, str) or not (callable(script) or isinstance(script, Sequence)):
            raise TypeError("ScriptedModel takes a list of replies, or a function of the request")
        self.name = name
        self.context_window = context_window
        self._script = script
        self.awaits_users_code = (
            inspect.iscoroutinefunction(script) or type(self).complete is not ScriptedModel.complete
        )

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        script = self._script
        if callable(script):
            made = script(request)
            reply = made if isinstance(made, _READY) or not inspect.isawaitable(made) else await made
        elif request.purpose != "turn":
            reply = _SUMMARY
        elif request.replies < len(script):
            reply = script[request.replies]
        else:
            raise ModelError(f"the script ran out: it has no reply number {request.replies + 1}")
        response = _response(reply)
        for block in response.message.content[:]:
            if text := block.text:
                stream.write(text)
            elif block.HasField("thinking") and block.thinking.text:
                stream.write(block.thinking.text, thinking=True)
        if not response.model:
            response.model = self.name
        if not response.HasField("usage"):
            self._estimate(request, response)
        return response

    def _estimate(self, request: ModelRequest, response: pb.ModelResponse) -> None:
        response.usage.output = response.message.ByteSize() // _BYTES_PER_TOKEN + 1
        # Only compaction needs the input's size, and measuring it takes a pass over the conversation.
        if self.context_window is not None:
            size = len(request.system) + sum(message.ByteSize() for message in request.messages)
            response.usage.uncached = size // _BYTES_PER_TOKEN + 1


def _response(reply: Reply) -> pb.ModelResponse:
    response = pb.ModelResponse()
    message = response.message
    message.role = pb.ROLE_ASSISTANT
    if isinstance(reply, pb.ModelResponse):
        response.MergeFrom(reply)
        return response
    stop = pb.STOP_REASON_END_TURN
    for part in reply if isinstance(reply, list | tuple) else (reply,):
        if isinstance(part, str):
            message.content.add().text = clean(part)
        elif isinstance(part, pb.Block):
            message.content.add().CopyFrom(part)
            if part.HasField("tool_use"):
                stop = pb.STOP_REASON_TOOL_USE
        else:
            kind = type(part).__name__
            raise ModelError(f"a scripted reply is a text, a call(...) or a list of them, not {kind}")
    response.stop_reason = stop
    return response
