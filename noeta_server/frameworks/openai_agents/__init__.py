"""The adapter for the OpenAI Agents SDK; see docs/openai-agents.md."""

from noeta_server.frameworks.openai_agents.adapter import OpenAIAgents as adapt

__all__ = ["adapt"]
