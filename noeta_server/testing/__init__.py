"""For an app's own tests: a store and a runner in the test's process, and a context for calling a tool."""

from noeta_server.testing.clients import StackClient, SyncStackClient
from noeta_server.testing.contexts import RecordingContext, tool_context
from noeta_server.testing.replays import Nondeterministic
from noeta_server.testing.stacks import Stack, stack

__all__ = [
    "Nondeterministic",
    "RecordingContext",
    "Stack",
    "StackClient",
    "SyncStackClient",
    "stack",
    "tool_context",
]
