"""Lets the model load the schemas of deferred tools when it needs them."""

from collections.abc import Sequence

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.tool import FunctionTool, Tool, ToolError

_BLURB_CHARS = 100


class DeferredTools(Plugin):
    name = "deferred_tools"

    def __init__(self, deferred: Sequence[Tool]) -> None:
        self._names = {each.name for each in deferred}
        loader = FunctionTool(self.load_tools, read_only=True)
        blurbs = (
            f"- {each.name}: {clip(' '.join(each.spec.description.split()), _BLURB_CHARS)}"
            for each in deferred
        )
        loader.spec = msgspec.structs.replace(
            loader.spec, description="\n".join([loader.spec.description, *blurbs])
        )
        self.tools = (loader,)

    async def load_tools(self, names: list[str]) -> list[pb.Block]:
        """Load tools so that you can call them. These can be loaded:"""
        if not names or not self._names.issuperset(names):
            raise ToolError(f"Name one or more of: {', '.join(sorted(self._names))}.")
        return [pb.Block(tool_reference=pb.ToolReference(tool_name=name)) for name in dict.fromkeys(names)]
