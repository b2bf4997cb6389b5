"""A loopback server that speaks the three model APIs and refuses what they refuse.

with MockProvider() as provider:
    provider.script([Think("Hm."), Call("add", '{"a":1}')], Status(529), Reply(["Hal"], end="close"), "Done.")
    agent = Agent("a", provider.model("anthropic"))     # or provider.environment, for another process
    ...
    provider.requests, provider.refusals
"""

from .script import Call, Raw, Reply, Status, Think
from .server import APIS, KEY, MockProvider

__all__ = ["APIS", "KEY", "Call", "MockProvider", "Raw", "Reply", "Status", "Think"]
