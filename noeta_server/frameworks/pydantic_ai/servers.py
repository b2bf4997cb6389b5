"""MCP servers: their listings are recorded, and one that is down parks the task."""

import copy
import inspect
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, cast
from uuid import uuid4

from pydantic import TypeAdapter
from pydantic_ai import RunContext, ToolDefinition
from pydantic_ai.toolsets import AbstractToolset, DynamicToolset, ToolsetTool, WrapperToolset

from noeta_server.frameworks.pydantic_ai.models import provider_step
from noeta_server.kernel.task.errors import describe
from noeta_server.sdk.framework import Turn
from noeta_server.sdk.model import ModelError

if TYPE_CHECKING:
    from pydantic_ai.mcp import MCPToolset

_LISTING = TypeAdapter(dict[str, ToolDefinition])


def with_servers_recorded(toolset: AbstractToolset[Any], turn: Turn, lane: str) -> AbstractToolset[Any]:
    """Servers are listed side by side, so each has its place among the toolsets as its lane."""
    # The module needs an extra, and an agent that has a server has imported it.
    mcp, count = sys.modules.get("pydantic_ai.mcp"), 0

    def replace(leaf: AbstractToolset[Any]) -> AbstractToolset[Any]:
        nonlocal count
        if isinstance(leaf, DynamicToolset):
            count += 1
            return _dynamic(leaf, turn, f"{lane}/{count}")
        if mcp and isinstance(leaf, mcp.MCPToolset):
            count += 1
            return _Server(leaf, turn, f"{lane}/{count}")
        return leaf

    return toolset.visit_and_replace(replace)


def _dynamic(toolset: DynamicToolset[Any], turn: Turn, lane: str) -> DynamicToolset[Any]:
    last: Any = None
    recorded: AbstractToolset[Any] | None = None

    async def make(ctx: RunContext[Any]) -> AbstractToolset[Any] | None:
        nonlocal last, recorded
        made = toolset.toolset_func(ctx)
        made = await made if inspect.isawaitable(made) else made
        # Pydantic AI keeps a connection open for as long as it is given the same object.
        if made is not last:
            last, recorded = made, made and with_servers_recorded(made, turn, lane)
        return recorded

    changed = copy.copy(toolset)
    changed.toolset_func = make
    return changed


@dataclass
class _Server(WrapperToolset[Any]):
    turn: Turn
    lane: str

    async def __aenter__(self) -> Self:
        try:
            await self._connect()
        except ModelError:
            # A replay needs a connection of its own, so this step must never be found in the log.
            await self.turn.step("mcp_connect", self._connect, uuid4().hex)
        return self

    async def _connect(self) -> str:
        try:
            await self.wrapped.__aenter__()
        except Exception as error:
            message = f"cannot connect to {self.wrapped.label}: {describe(error)}"
            raise ModelError(message, "transient") from error
        return "null"

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        server = cast("MCPToolset[Any]", self.wrapped)

        async def listing() -> dict[str, ToolDefinition]:
            return {name: tool.tool_def for name, tool in (await server.get_tools(ctx)).items()}

        listed = await provider_step(self.turn, f"mcp_tools{self.lane}", "", _LISTING, listing)
        return {name: await server.get_tool_for_tool_def(each, ctx) for name, each in listed.items()}
