"""The provider-neutral model request."""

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
