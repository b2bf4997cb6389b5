"""The plugins that an agent gets without listing them."""

from collections.abc import Collection

from noeta_server.plugins.compaction import Compaction
from noeta_server.plugins.deferred import DeferredTools
from noeta_server.plugins.handoffs import HandOffs
from noeta_server.plugins.prompt_function import PromptFromFunction
from noeta_server.plugins.remote_agents import RemoteAgent
from noeta_server.plugins.results import Results
from noeta_server.plugins.structured import StructuredOutput
from noeta_server.plugins.subagents import HandBack, SubAgents
from noeta_server.sdk.agent import Agent, descriptions
from noeta_server.sdk.framework import framework_of
from noeta_server.sdk.plugin import Plugin


def plugins_of(agent: Agent, subagent_names: Collection[str]) -> list[Plugin]:
    """The agent's own, then each built-in whose name none of those has taken."""
    if framework_of(agent):
        # The others work on a conversation that Noeta holds.
        return [*agent.plugins, StructuredOutput()]
    added: list[Plugin] = [Results(), Compaction()]
    if agent.subagents:
        remote = [each.name for each in agent.subagents if isinstance(each, RemoteAgent)]
        added.append(SubAgents(descriptions(agent.subagents), remote))
    if agent.handoffs:
        added.append(HandOffs(descriptions(agent.handoffs)))
    if agent.name in subagent_names:
        added.append(HandBack())
    tools = [*agent.tools, *(each for plugin in agent.plugins for each in plugin.tools)]
    if deferred := [each for each in tools if each.deferred]:
        added.append(DeferredTools(deferred))
    # Last, so that it judges the answer as every other plugin has left it.
    added.append(StructuredOutput())
    own = {plugin.name for plugin in agent.plugins}
    # First, so that every other plugin sees the request as it will be sent.
    first = [] if isinstance(agent.prompt, str) else [PromptFromFunction(agent.prompt)]
    return [*first, *agent.plugins, *(plugin for plugin in added if plugin.name not in own)]
