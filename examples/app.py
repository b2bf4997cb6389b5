"""An agent whose tools are in the Go tool server. Its scripted model needs no key."""

import os

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent
from noeta_server.models import ScriptedModel
from noeta_server.plugins import ToolServer


def relay(request):
    """Reads a message as `TOOL JSON` and makes that call; then answers with the result."""
    last = request.messages[-1].content
    if last[0].HasField("tool_result"):
        return text_of(last[0].tool_result.content)
    name, _, input_json = text_of(last).partition(" ")
    return pb.Block(tool_use=pb.ToolUse(name=name, input_json=input_json))


payments = ToolServer(os.environ.get("TOOLS_ADDRESS", "127.0.0.1:7480"), token=os.environ["TOOLS_TOKEN"])
desk = Agent("desk", ScriptedModel(relay), plugins=[payments])
