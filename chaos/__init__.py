"""Real stores and runners under load, killed (`make chaos`) or left alone (`make soak`)."""
