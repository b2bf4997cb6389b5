"""Who may call the store: tokens, sessions, and the role that each RPC needs."""
