"""Azure OpenAI. A name uses its v1 API, which takes OpenAI's own client and needs no api-version."""

import functools
from typing import Any
from urllib.parse import quote

from noeta_server.models.routes import credentials
from noeta_server.models.routes.base import Call, Route, Sdk, is_a, require
from noeta_server.models.routes.connections import Shared
from noeta_server.sdk.model import ModelError

_SCOPE = "https://cognitiveservices.azure.com/.default"


class Azure(Route):
    cloud = "azure"
    cloud_sdk = Sdk(
        "openai",
        "AsyncOpenAI",
        ("AZURE_OPENAI_AD_TOKEN", "AZURE_OPENAI_API_KEY"),
        "AZURE_OPENAI_ENDPOINT",
        "",
    )

    @staticmethod
    def fits(client: Any) -> bool:
        return is_a(client, "AsyncAzureOpenAI") or bool(client.base_url.host.endswith(".azure.com"))

    def url(self) -> str:
        if not (endpoint := super().url()):
            raise ModelError("no Azure endpoint: set AZURE_OPENAI_ENDPOINT where the runner runs")
        return endpoint.rstrip("/").removesuffix("/openai/v1").removesuffix("/openai") + "/openai/v1"

    async def no_key(self) -> str:
        # A missing endpoint is reported at once, since the search for an identity can be slow.
        self.url()
        return await self._sign_in.get(lambda: credentials.call_key_function(lambda: self._entra_token()))

    async def adapt(self, call: Call) -> None:
        """With an api-version, Chat Completions has the deployment in its path."""
        dated = is_a(call.client, "AsyncAzureOpenAI") and call.path == "/chat/completions"
        if dated and "/deployments" not in call.client.base_url.path:
            call.path = f"/deployments/{quote(call.body['model'], safe='')}{call.path}"

    @functools.cached_property
    def _sign_in(self) -> Shared[str]:
        return Shared(keep=False)

    @functools.cached_property
    def _entra_token(self) -> Any:
        """A function that keeps a token, and gets the next before that expires."""
        try:
            identity = require("azure.identity", "azure")
        except ModelError as error:
            raise ModelError(f"AZURE_OPENAI_API_KEY is not set, and {error}") from None
        return identity.get_bearer_token_provider(identity.DefaultAzureCredential(), _SCOPE)
