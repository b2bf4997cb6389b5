"""An agent's tool calls: judging them, running them, and recording their results."""
