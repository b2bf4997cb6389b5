"""The provider-neutral model request."""

import functools
import hashlib
from collections.abc import Sequence

import msgspec

from noeta_client import v1 as pb


class ToolSpec(msgspec.Struct, frozen=True):
    """A tool as the model sees it."""

    name: str
    description: str
    schema_json: str


class ModelRequest(msgspec.Struct, kw_only=True):
    """What a model is asked. `messages` is the task's own list: read it, never change it."""

    messages: Sequence[pb.Message]
    system: str = ""
    tools: tuple[ToolSpec, ...] = ()
    effort: str = ""
    output_schema_json: str = ""
    max_tokens: int | None = None
    task_id: str = ""
    # Replies so far in the task's history, compacted ones included.
    replies: int = 0
    # "turn", or the purpose of a call outside the conversation, such as "summary".
    purpose: str = "turn"


class RequestHasher:
    """SHA-256 of a request's settings and then each message, fed only with what is new."""

    def __init__(self) -> None:
        self._key: object = None
        self._hash = hashlib.sha256()
        self._count = 0
        # The bytes of the messages.
        self.size = 0

    def digest(self, model: str, request: ModelRequest, rewrites: int) -> str:
        """`rewrites` changes whenever the messages did anything but grow."""
        settings = (model, request.system, request.tools, request.effort, request.output_schema_json)
        if (settings, rewrites) != self._key:
            self._key, self._hash, self._count = (settings, rewrites), _settings_hash(settings).copy(), 0
            self.size = 0
        for message in request.messages[self._count :]:
            data = message.SerializeToString()
            self._hash.update(len(data).to_bytes(4) + data)
            self.size += len(data)
        self._count = len(request.messages)
        return self._hash.hexdigest()[:32]


@functools.lru_cache(maxsize=256)
def _settings_hash(settings: tuple[object, ...]) -> "hashlib._Hash":
    return hashlib.sha256(msgspec.json.encode(settings))
