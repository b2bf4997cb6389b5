"""A conversation reduced to what every provider accepts."""

import base64
import functools
import hashlib
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_client.contract.limits import MIB, PDF_TYPE
from noeta_client.contract.text import from_json
from noeta_server.kernel.agent.request import ModelRequest

Json = dict[str, Any]

_FORBIDDEN = re.compile(r"[^A-Za-z0-9_-]")
_IMAGE_TYPE = re.compile(
    rb"(?P<png>\x89PNG)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8)|(?P<webp>RIFF....WEBP)", re.DOTALL
)
# The strictest provider's limit, which is 5 MiB of base64.
IMAGE_BYTES = 5 * MIB * 3 // 4
_GO_ON = pb.Block(text="Continue.")
_NO_OUTPUT = pb.Block(text="(no output)")


class Turn(NamedTuple):
    assistant: bool
    # Only a user's turn has results. They go ahead of its blocks.
    results: list[pb.ToolResult]
    # Text, images and documents; or for the assistant, text, thinking and calls.
    blocks: list[pb.Block]


def turns(request: ModelRequest, family: str) -> list[Turn]:
    """Turns that alternate, start and end with the user's, and are never empty.

    A turn's form depends only on what came before it, so the prefix stays the same for caches and signatures.
    """
    # Providers refuse calls in a request that declares no tools, so those are told as text.
    narrate = not request.tools and any(b.HasField("tool_use") for m in request.messages for b in m.content)
    # Thinking is bound to the prefix that it was written after.
    thinker = family if request.purpose == "turn" and not narrate else None
    made: list[Turn] = []
    user = Turn(False, [], [])
    for message in request.messages:
        if message.role != pb.ROLE_ASSISTANT:
            _add_user(user, message, narrate)
        elif blocks := _assistant_blocks(message, thinker, narrate):
            made += _filled(user), Turn(True, [], blocks)
            user = Turn(False, [], [])
    return [*made, _filled(user)]


def _filled(user: Turn) -> Turn:
    return user if user.results or user.blocks else Turn(False, [], [_GO_ON])


def _add_user(turn: Turn, message: pb.Message, narrate: bool) -> None:
    for block in message.content:
        if block.HasField("tool_result"):
            result = block.tool_result
            if narrate:
                head = f"[{'Error from' if result.is_error else 'Result of'} call {result.call_id}]"
                turn.blocks.extend((pb.Block(text=head), *result_blocks(result)))
            else:
                turn.results.append(result)
        elif message.role == pb.ROLE_SYSTEM and block.text.strip():
            # Only some models take the system role after the start.
            turn.blocks.append(pb.Block(text=f"<system>\n{block.text}\n</system>"))
        elif shown := _shown(block):
            turn.blocks.append(shown)


def _assistant_blocks(message: pb.Message, thinker: str | None, narrate: bool) -> list[pb.Block]:
    blocks = []
    for block in message.content:
        kind = block.WhichOneof("kind")
        if kind == "tool_use" and narrate:
            use = block.tool_use
            blocks.append(pb.Block(text=f"[Call {use.id}: {use.name} {use.input_json}]"))
        elif kind == "tool_use" or block.text.strip() or (kind == "thinking" and _returns(block, thinker)):
            blocks.append(block)
    # Thinking that led to nothing is refused.
    while blocks and blocks[-1].HasField("thinking"):
        blocks.pop()
    return blocks


def _returns(block: pb.Block, family: str | None) -> bool:
    thinking = block.thinking
    return thinking.family == family and bool(thinking.signature or thinking.data or block.extras.data_json)


def _shown(block: pb.Block) -> pb.Block | None:
    """The block as text, or as a file that providers read; None if it says nothing."""
    kind = block.WhichOneof("kind")
    if kind == "tool_reference":
        return pb.Block(text=f"The tool {wire_name(block.tool_reference.tool_name)} is now available.")
    if kind == "document":
        is_pdf = b"%PDF-" in block.document.data[:1024]
        return block if is_pdf else pb.Block(text="[A document was left out: it is not a PDF.]")
    if kind != "image":
        return block if block.text.strip() else None
    data = block.image.data
    if not _IMAGE_TYPE.match(data):
        return pb.Block(text="[An image was left out: it is not a PNG, JPEG, GIF or WebP.]")
    return block if len(data) <= IMAGE_BYTES else pb.Block(text="[An image was left out: it is too large.]")


def result_blocks(result: pb.ToolResult) -> list[pb.Block]:
    """At least one block, each a text, an image or a document."""
    return [shown for block in result.content if (shown := _shown(block))] or [_NO_OUTPUT]


def marked_result_blocks(result: pb.ToolResult) -> list[pb.Block]:
    """For an API that has no flag for a failed call."""
    return [pb.Block(text="Error:"), *result_blocks(result)] if result.is_error else result_blocks(result)


def joined(blocks: Iterable[pb.Block]) -> str:
    return "\n\n".join([text for block in blocks if (text := block.text)])


def has_attachment(blocks: Iterable[pb.Block]) -> bool:
    return any(map(attachment_of, blocks))


def can_send(image: bytes) -> bool:
    """Whether the image goes to a provider as it is, and not as a note."""
    return len(image) <= IMAGE_BYTES and bool(_IMAGE_TYPE.match(image))


def document_base64(document: pb.Document) -> str:
    return base64.b64encode(document.data).decode()


def openai_file(document: pb.Document) -> Json:
    """Both of OpenAI's APIs need a name beside the data, and tell the file's type by its ending."""
    name = document.name or "document"
    return {
        "filename": name if name.endswith(".pdf") else f"{name}.pdf",
        "file_data": f"data:{PDF_TYPE};base64,{document_base64(document)}",
    }


def image_parts(image: pb.Image) -> tuple[str, str]:
    """The media type and the base64. The type is read from the bytes, since a wrong label is refused."""
    data = image.data
    found = _IMAGE_TYPE.match(data)
    return f"image/{found.lastgroup}" if found else image.media_type, base64.b64encode(data).decode()


def image_url(image: pb.Image) -> str:
    return "data:{};base64,{}".format(*image_parts(image))


def extras(block: pb.Block, family: str) -> Json:
    """What this provider attached to the block."""
    attached: Json = from_json(block.extras.data_json, {}) if block.extras.family == family else {}
    return attached


@functools.lru_cache(maxsize=4096)
def wire_name(name: str, limit: int = 64) -> str:
    """A tool's name or a call's id in the characters that providers allow. Different ones stay different."""
    if 0 < len(name) <= limit and not _FORBIDDEN.search(name):
        return name
    return f"{_FORBIDDEN.sub('_', name)[: limit - 11]}_{hashlib.sha256(name.encode()).hexdigest()[:10]}"
