"""An agent's card. It says how to call the agent, and nothing of its model, prompt or tools."""

from a2a.types import a2a_pb2 as a2a
from a2a.utils.constants import PROTOCOL_VERSION_1_0, TransportProtocol

from noeta_client import v1 as pb
from noeta_client.contract.a2a import RESEND_EXTENSION
from noeta_client.contract.limits import IMAGE_TYPES, PDF_TYPE
from noeta_server.web.a2a.addresses import Addresses

_SCHEME = "bearer"
_TEXT_AND_DATA = ("text/plain", "application/json")


def card_of(agent: pb.AgentInfo, addresses: Addresses, host_header: str) -> a2a.AgentCard:
    kind = "workflow" if agent.workflow else "agent"
    # A2A requires a description, a version and one skill with a tag.
    description = agent.description or f"The {kind} {agent.name}"
    card = a2a.AgentCard(
        name=agent.name,
        description=description,
        version=agent.version or "unversioned",
        capabilities=a2a.AgentCapabilities(
            streaming=True, push_notifications=False, extended_agent_card=False
        ),
        default_input_modes=_TEXT_AND_DATA if agent.workflow else (*_TEXT_AND_DATA, *IMAGE_TYPES, PDF_TYPE),
        default_output_modes=_TEXT_AND_DATA,
        skills=[a2a.AgentSkill(id=agent.name, name=agent.name, description=description, tags=[kind])],
    )
    card.capabilities.extensions.add(
        uri=RESEND_EXTENSION, description="A message id that is sent again has no second effect."
    )
    card.security_schemes[_SCHEME].http_auth_security_scheme.scheme = "Bearer"
    card.security_requirements.add().schemes.get_or_create(_SCHEME)
    card.supported_interfaces.add(
        url=addresses.json_rpc_url(host_header, agent.name),
        protocol_binding=TransportProtocol.JSONRPC.value,
        protocol_version=PROTOCOL_VERSION_1_0,
    )
    if address := addresses.grpc_address(host_header):
        card.supported_interfaces.add(
            url=address,
            protocol_binding=TransportProtocol.GRPC.value,
            protocol_version=PROTOCOL_VERSION_1_0,
            tenant=agent.name,
        )
    return card
