"""The adapter for a compiled LangGraph graph; see docs/langgraph.md."""

from noeta_server.frameworks.langgraph.adapter import LangGraphAdapter as adapt

__all__ = ["adapt"]
