"""Agents of other services, reached over A2A."""

from noeta_server.plugins.remote_agents.agent import RemoteAgent

__all__ = ["RemoteAgent"]
