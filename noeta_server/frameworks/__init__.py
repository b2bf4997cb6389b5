"""Make an agent that was written for another framework durable; see docs/frameworks.md."""

from noeta_server.frameworks.adapter import TurnContext
from noeta_server.frameworks.agents import durable, idempotency_key

__all__ = ["TurnContext", "durable", "idempotency_key"]
