"""The workload as an agent. A task's first message starts with its number of rounds."""

from benchmarks.workload import REPLY_BYTES, RESULT_BYTES, noise
from noeta_server import Agent, tool
from noeta_server.kernel.request import ModelRequest
from noeta_server.models import ScriptedModel, call


@tool
async def work() -> str:
    """Do one piece of work."""
    return noise(RESULT_BYTES)


def reply(request: ModelRequest) -> object:
    messages = request.messages
    if messages[-1].content[0].tool_result.is_error:
        raise RuntimeError(f"the tool failed: {messages[-1]}")
    if request.replies < int(messages[0].content[0].text.partition(" ")[0]):
        return [noise(REPLY_BYTES), call("work")]
    return f"{len(messages) + 1} {noise(REPLY_BYTES)}"


bench = Agent("bench", model=ScriptedModel(reply), tools=[work])
