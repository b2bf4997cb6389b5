"""Letting a model pass its conversation to another agent."""

from collections.abc import Mapping

from noeta_client import v1 as pb
from noeta_server.kernel.task import events
from noeta_server.plugins.subagents import list_agents
from noeta_server.sdk.context import ToolContext, backend_of, hold
from noeta_server.sdk.plugin import Plugin
from noeta_server.sdk.tool import FunctionTool, ToolError


class HandOffs(Plugin):
    """What `Agent(handoffs=...)` installs."""

    name = "handoffs"

    def __init__(self, descriptions: Mapping[str, str]) -> None:
        self.arguments = {"agents": list(descriptions)}
        self.tools = (list_agents(FunctionTool(self.hand_off, retry_safe=True), descriptions),)

    async def hand_off(self, ctx: ToolContext, agent: str) -> str:
        """Pass this conversation to another agent, which sees all of it and answers from here on.

        Args:
            agent: The name of one of the agents listed.
        """
        if agent not in (names := self.arguments["agents"]):
            raise ToolError(f"There is no agent {agent!r}; choose from {', '.join(names)}.")
        if chosen := backend_of(ctx).state.history.hand_off_to:
            raise ToolError(f"The conversation is already going to {chosen}.")
        hold(ctx, events.core(hand_off_asked=pb.HandOff(agent=agent)))
        return f"{agent} takes over from here."
