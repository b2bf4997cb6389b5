"""The servers as processes: putting their parts together, starting them and stopping them."""
