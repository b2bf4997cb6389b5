"""The checks that both transports make before a request reaches the handler."""

import re

from a2a.server.context import ServerCallContext
from a2a.utils.constants import PROTOCOL_VERSION_1_0, VERSION_HEADER
from a2a.utils.errors import VersionNotSupportedError

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_client.errors import AgentNotFound, Forbidden
from noeta_server.web.calls import Call

_WRITERS = (pb.TOKEN_ROLE_CLIENT, pb.TOKEN_ROLE_ADMIN)
_READERS = (pb.TOKEN_ROLE_READ, *_WRITERS)
_WRITES = ("SendMessage", "SendStreamingMessage", "CancelTask")
# A patch number plays no part in choosing the version.
_SUPPORTED = re.compile(r"1\.0(\.[0-9]+)?")


def check_role(caller: pb.GetCallerResponse, method: str = "A2A") -> None:
    """The store checks each call too. This refuses early, and alike whether or not the task exists."""
    allowed = _WRITERS if method in _WRITES else _READERS
    if caller.role not in allowed:
        raise Forbidden(
            f"The token {caller.name!r} has the role {_word(caller.role)}, "
            f"and {method} needs {' or '.join(map(_word, allowed))}"
        )


def _word(role: "pb.TokenRole.ValueType") -> str:
    return pb.TokenRole.Name(role).removeprefix("TOKEN_ROLE_").lower()


def check_version(version: str) -> None:
    if not _SUPPORTED.fullmatch(version):
        asked = repr(clip(version, 40)) if version else "0.3, since it names no version"
        raise VersionNotSupportedError(
            f"The request is for A2A {asked}; send {VERSION_HEADER}: {PROTOCOL_VERSION_1_0}"
        )


async def find_agent(call: Call, name: str) -> pb.AgentInfo:
    listed: pb.ListAgentsResponse = await call.ask(pb.ListAgentsRequest())
    for agent in listed.agents:
        if agent.name == name:
            return agent
    raise AgentNotFound(f"No agent named {clip(name, 80)!r} is registered in this token's namespace")


def call_context(call: Call, agent: pb.AgentInfo) -> ServerCallContext:
    return ServerCallContext(state={"call": call, "agent": agent}, tenant=agent.name)
