"""A2A's routes on the HTTP port."""

from functools import partial

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from noeta_client.errors import InvalidRequest
from noeta_server.transport.guests import NotServed
from noeta_server.web.a2a import load
from noeta_server.web.a2a.addresses import Addresses
from noeta_server.web.calls import Backend
from noeta_server.web.failures import error_response


async def _no_agent_named(request: Request) -> Response:
    """A client gets here if it resolves the card's path against an agent's URL that has no final slash."""
    advice = "Each agent has its own card; give the client the URL /a2a/NAME/, with the final slash"
    return error_response(InvalidRequest(advice), 404)


def a2a_routes(backend: Backend, addresses: Addresses) -> list[Route]:
    async def respond(wants_card: bool, request: Request) -> Response:
        try:
            http = await load("http")
        except NotServed as error:
            return error_response(InvalidRequest(str(error)), 501)
        answering = http.card(request, backend, addresses) if wants_card else http.json_rpc(request, backend)
        response: Response = await answering
        return response

    # An agent's name may hold a slash.
    return [
        Route("/a2a/.well-known/agent-card.json", _no_agent_named),
        Route("/a2a/{name:path}/.well-known/agent-card.json", partial(respond, True)),
        Route("/a2a/{name:path}", partial(respond, False), methods=["POST"]),
    ]
