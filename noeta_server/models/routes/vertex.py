"""Claude on Google's Vertex AI, with google-auth's credentials."""

import functools
from typing import Any
from urllib.parse import quote

from noeta_server.models.routes import credentials
from noeta_server.models.routes.base import Call, Route, Sdk, is_a, messages_version, require
from noeta_server.models.routes.connections import Shared
from noeta_server.sdk.model import ModelError
from noeta_server.threads import in_thread

_SCOPE = "https://www.googleapis.com/auth/cloud-platform"


class Vertex(Route):
    cloud = "vertex"
    cloud_sdk = Sdk("anthropic", "AsyncAnthropicVertex", (), "ANTHROPIC_VERTEX_BASE_URL", "")
    # The token that Google last called expired.
    _expired = ""

    @staticmethod
    def fits(client: Any) -> bool:
        return is_a(client, "AsyncAnthropicVertex")

    async def no_key(self) -> str:
        return ""

    def client_arguments(self, key: str) -> dict[str, Any]:
        return {"base_url": self.url() or None}

    async def adapt(self, call: Call) -> None:
        """The SDK makes these changes only to a body that it copies and encodes itself, which is slow."""
        client = call.client
        if "authorization" not in {*call.headers, *map(str.lower, client.default_headers)}:
            call.key = call.key or client.access_token or await self._token(client)
            call.headers["authorization"] = f"Bearer {call.key}"
        if not client.project_id:
            raise ModelError("no Google Cloud project: set ANTHROPIC_VERTEX_PROJECT_ID where the runner runs")
        project, region, model = (
            quote(part, safe="@:") for part in (client.project_id, client.region, call.body.pop("model"))
        )
        call.path = (
            f"/projects/{project}/locations/{region}/publishers/anthropic/models/{model}:streamRawPredict"
        )
        call.body.setdefault("anthropic_version", messages_version())

    def refusal(self, call: Call, body: object, response: Any) -> ModelError:
        if credentials.has_expired(response, call.key):
            self._expired = call.key
        # A streaming method gives Google's own errors in a list.
        return super().refusal(call, body[0] if isinstance(body, list) and body else body, response)

    @functools.cached_property
    def _refresh(self) -> Shared[None]:
        return Shared(keep=False)

    async def _token(self, client: Any) -> str:
        """The SDK would refresh once for every waiting call, and would find the project only too late."""
        held = client.credentials
        if held is None or not held.valid or held.token == self._expired:
            await self._refresh.get(lambda: credentials.fetched(in_thread(lambda: _refresh(client))))
        return str(client.credentials.token)


def _refresh(client: Any) -> None:
    auth, transport = require("google.auth", "vertex"), require("google.auth.transport.requests", "vertex")
    if client.credentials is None:
        found, project = auth.default(scopes=[_SCOPE])
        client.project_id = client.project_id or project
        client.credentials = found
    # A service account's credentials cannot be refreshed until they have a scope.
    client.credentials = auth.credentials.with_scopes_if_required(client.credentials, [_SCOPE])
    client.credentials.refresh(transport.Request())
