"""The ways to reach a model: at its vendor, or through a cloud. No SDK is imported before the first call."""

from typing import Any

from noeta_server.models.routes.azure import Azure
from noeta_server.models.routes.base import ANTHROPIC, OPENAI, Route, Sdk
from noeta_server.models.routes.bedrock import Bedrock
from noeta_server.models.routes.vertex import Vertex

__all__ = ["ANTHROPIC", "OPENAI", "Route", "Sdk", "choose_route"]

_CLOUDS: dict[Sdk, tuple[type[Route], ...]] = {ANTHROPIC: (Bedrock, Vertex), OPENAI: (Azure,)}


def choose_route(sdk: Sdk, cloud: str | None, client: Any) -> type[Route]:
    """The route that the user named, or else the one that the user's client takes."""
    if client is not None:
        bases = {(base.__module__.partition(".")[0], base.__name__) for base in type(client).__mro__}
        if (sdk.module, "AsyncAPIClient") not in bases:
            raise TypeError(
                f"client must be an async client of the {sdk.module} package, such as {sdk.client}, "
                f"not {type(client).__name__}"
            )
    if cloud is None:
        return next((route for route in _CLOUDS[sdk] if client is not None and route.fits(client)), Route)
    for route in _CLOUDS[sdk]:
        if route.cloud == cloud:
            if client is not None and not route.fits(client):
                raise ValueError(f"{type(client).__name__} is not a client for cloud={cloud!r}")
            return route
    known = " or ".join(repr(route.cloud) for route in _CLOUDS[sdk])
    raise ValueError(f"cloud must be {known}, not {cloud!r}")
