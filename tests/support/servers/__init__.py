"""Real servers for tests, chaos runs and benchmarks: starting them and talking to them."""
