"""The adapter for Pydantic AI; see docs/pydantic-ai.md."""

from noeta_server.frameworks.pydantic_ai.adapter import PydanticAdapter as adapt

__all__ = ["adapt"]
