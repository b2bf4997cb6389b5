"""An agent's model calls: sending them, paying for them, and repairing those that are refused."""
