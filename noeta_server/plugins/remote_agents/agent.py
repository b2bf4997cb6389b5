"""What a user says about a remote agent."""

import importlib
from collections.abc import Collection, Mapping
from os import PathLike

from noeta_client.connection import is_loopback
from noeta_server.plugins.remote_agents import follow_ups
from noeta_server.plugins.remote_agents.address import Address, Transport
from noeta_server.sdk import values
from noeta_server.sdk.workflow import Workflow, WorkflowContext


class RemoteAgent(Workflow[object, str]):
    """An A2A agent, to list in `subagents` or to give to a workflow's `ctx.task`.

    It is hosted as a workflow, each run of which starts one remote task and follows it to its end.

    Args:
        url: Its card is at this address followed by /.well-known/agent-card.json.
        description: Tells the model what the agent is for.
        token: Sent as a bearer token.
        headers: Sent with every request, for a service that wants its key elsewhere.
        origins: Other origins, such as "https://host:8443", that the card may send calls to.
        transport: "jsonrpc" or "grpc". By default, the first that the card lists at a trusted origin.
        resend: The server acts once on a message id that is sent twice, or acting twice does no harm.
        ca_file: The authorities to trust for TLS, in place of the usual ones.
        mesh: A service mesh provides TLS, so http:// may name another machine.
    """

    def __init__(
        self,
        name: str,
        url: str,
        *,
        description: str = "",
        token: str = "",
        headers: Mapping[str, str] | None = None,
        origins: Collection[str] = (),
        transport: Transport | None = None,
        resend: bool = False,
        ca_file: str | PathLike[str] | None = None,
        mesh: bool = False,
    ) -> None:
        try:
            address = Address(url, token, headers or {}, origins, transport, ca_file, mesh)
            if not isinstance(description, str):
                raise ValueError("description must be text")
            if not isinstance(resend, bool):
                raise ValueError("resend must be True or False")
        except ValueError as error:
            raise ValueError(f"Remote agent {name!r}: {error}") from None
        try:
            importlib.import_module("a2a.client")
        except ImportError:
            raise ImportError(f"Remote agent {name!r} needs the A2A SDK: install noeta-grpc[a2a]") from None
        # These load the SDK, which most apps do without.
        from noeta_server.plugins.remote_agents.exchange import Exchange
        from noeta_server.plugins.remote_agents.steps import Steps

        steps = Steps(address, resend)

        async def run(ctx: WorkflowContext, text: str) -> str:
            return await Exchange(ctx, name, steps).run(*follow_ups.read(text))

        super().__init__(run, name)
        self.description = description
        self.is_local = all(is_loopback(each.host_and_port) for each in address.trusted)

    def write_input(self, input: object) -> str:
        return follow_ups.plain(values.as_text(input))
