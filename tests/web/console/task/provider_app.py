"""An agent on a real adapter, which takes its provider's address from the environment."""

from noeta_server import Agent

analyst = Agent("analyst", "anthropic:claude-sonnet-4-5")
