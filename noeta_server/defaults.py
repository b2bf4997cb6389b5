"""The servers' defaults, where the command line can read them without importing a server."""

FREE_PORT = "127.0.0.1:0"
LEASE_S = 10.0
# The most tasks that a runner holds, and how many it takes on apart from those that wait for a model.
CONCURRENCY = 4096
ACTIVE_TASKS = 256
ASSISTANT_APP = "noeta_server.process.assistant"
