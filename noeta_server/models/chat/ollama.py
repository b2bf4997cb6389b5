"""Ollama never refuses a request that is too long. It drops the oldest messages and answers anyway."""

from typing import Any
from urllib.parse import urljoin

from noeta_client import v1 as pb
from noeta_client.contract.usage import input_tokens
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.agent.tokens import block_tokens, fixed_tokens
from noeta_server.sdk.model import ModelError

FINGERPRINT = "fp_ollama"
# Lists the loaded models, each with the window that it really has. It is beside /v1, not under it.
_LOADED_MODELS = "../api/ps"
_TIMEOUT_S = 10.0
_SMALLEST_WINDOW = 2048


async def loaded_window(client: Any, headers: dict[str, Any], id: str) -> int | None:
    """None if the server does not say. A proxy may pass on only /v1, and cloud models are not listed."""
    import openai

    url = urljoin(str(client.base_url), _LOADED_MODELS)
    options = {"headers": headers, "max_retries": 0, "timeout": _TIMEOUT_S}
    try:
        loaded = await client.get(url, cast_to=object, options=options)
    except (openai.APIError, ValueError):
        return None
    models = loaded.get("models") if isinstance(loaded, dict) else None
    for model in models if isinstance(models, list) else ():
        match model:
            case {"name": str(name), "context_length": int(window)} if window > 0:
                if name.lower() in (id.lower(), f"{id.lower()}:latest"):
                    return window
    return None


def check_nothing_was_cut(model: str, request: ModelRequest, usage: pb.Usage, window: int | None) -> None:
    """Raises an overflow if the server read clearly less than it was sent."""
    read, sent = input_tokens(usage), _text_tokens(request)
    if window is None:
        # With only our estimate to go by, the gap must be larger than any error in that estimate.
        cut = sent > _SMALLEST_WINDOW and read < sent / 2
    else:
        cut = read >= window - 1 or (sent > window and read < sent * 0.9)
    if cut:
        raise ModelError(
            f"{model}: Ollama read only {read:,} of about {sent:,} tokens, since the rest did not fit its "
            "window. Raise OLLAMA_CONTEXT_LENGTH where Ollama runs.",
            "overflow",
        )


def _text_tokens(request: ModelRequest) -> int:
    """Templates leave out earlier thinking, and an image's cost varies by model, so neither counts."""
    blocks = [
        inner
        for message in request.messages
        for block in message.content
        for inner in (block.tool_result.content if block.HasField("tool_result") else [block])
        if inner.WhichOneof("kind") in ("text", "tool_use")
    ]
    return fixed_tokens(request) + block_tokens(blocks)
