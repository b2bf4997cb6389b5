"""An agent's log folded into a conversation, and the next step that follows from it."""
