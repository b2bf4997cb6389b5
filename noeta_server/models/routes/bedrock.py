"""Claude on Amazon Bedrock. The SDK's client signs each request with botocore's credentials."""

import binascii
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote

from noeta_server.models.event_stream import Events, event_value, parse_json
from noeta_server.models.faults import provider_error
from noeta_server.models.routes import credentials
from noeta_server.models.routes.base import Call, Route, Sdk, is_a, messages_version, require
from noeta_server.sdk.model import ModelError
from noeta_server.threads import in_thread

# Bedrock's status for an error inside the model, which it says to try again.
_MODEL_FAILED = 424


class Bedrock(Route):
    cloud = "bedrock"
    cloud_sdk = Sdk(
        "anthropic", "AsyncAnthropicBedrock", ("AWS_BEARER_TOKEN_BEDROCK",), "ANTHROPIC_BEDROCK_BASE_URL", ""
    )

    @staticmethod
    def fits(client: Any) -> bool:
        return is_a(client, "AsyncAnthropicBedrock") or is_a(client, "AsyncAnthropicBedrockMantle")

    async def no_key(self) -> str:
        return ""

    def client_arguments(self, key: str) -> dict[str, Any]:
        # The region may be in an AWS profile, which the client can read only with boto3.
        require("boto3", "bedrock")
        return {"api_key": key or None, "base_url": self.url() or None}

    async def set_up(self, client: Any) -> None:
        import httpx2

        await in_thread(lambda: require("boto3", "bedrock"))
        if not client.api_key:
            # The client would take an empty AWS_BEARER_TOKEN_BEDROCK for a key.
            client.api_key = None
        # Signing a request that is never sent finds the credentials once. Otherwise each of the first calls
        # would ask AWS for its own.
        await credentials.fetched(client._prepare_request(httpx2.Request("POST", client.base_url)))

    async def adapt(self, call: Call) -> None:
        """The SDK makes these changes only to a body that it copies and encodes itself, which is slow."""
        if not is_a(call.client, "AsyncAnthropicBedrock"):
            # Bedrock's other endpoint, Mantle, takes the Messages API as it is.
            return
        import anthropic

        body = call.body
        call.path = f"/model/{quote(body.pop('model'), safe=':')}/invoke-with-response-stream"
        del body["stream"]
        body.setdefault("anthropic_version", messages_version())
        headers = {name.lower(): value for name, value in call.client.default_headers.items()} | call.headers
        if betas := headers.get("anthropic-beta"):
            named = [*body.get("anthropic_beta", ()), *map(str.strip, betas.split(","))]
            body["anthropic_beta"] = list(dict.fromkeys(filter(None, named)))
            call.headers["anthropic-beta"] = anthropic.omit

    def events(self, content_type: str) -> Events:
        return _Frames() if "vnd.amazon.eventstream" in content_type else super().events(content_type)

    def refusal(self, call: Call, body: object, response: Any) -> ModelError:
        error = super().refusal(call, body, response)
        if response.status_code == _MODEL_FAILED:
            error.fault = "transient"
        return error


class _Frames:
    """AWS's binary event stream. Each frame holds one event of the Messages API, in base64."""

    done = False

    def __init__(self) -> None:
        from botocore.eventstream import EventStreamBuffer

        self._buffer = EventStreamBuffer()

    def feed(self, chunk: bytes) -> Iterator[Any]:
        self._buffer.add_data(chunk)
        for frame in self._buffer:
            headers = frame.headers
            if headers.get(":message-type") != "event":
                kind = headers.get(":exception-type") or headers.get(":error-code")
                said = parse_json(frame.payload) if frame.payload else {}
                error = {"type": kind, "message": said.get("message") or headers.get(":error-message")}
                raise provider_error(error, 400 if kind == "validationException" else None)
            if headers.get(":event-type") == "chunk":
                yield event_value(binascii.a2b_base64(parse_json(frame.payload)["bytes"]))

    def close(self) -> Iterator[Any]:
        """Half a frame is dropped, and the decoder then finds that the reply is unfinished."""
        return iter(())
