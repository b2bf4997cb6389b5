"""Building and reading conversation messages."""

from collections.abc import Iterable

from noeta_client import v1 as pb
from noeta_client.contract.text import clean

Attachment = pb.Image | pb.Document


def text_message(
    text: str, origin: pb.Origin.ValueType = pb.ORIGIN_UNSPECIFIED, role: pb.Role.ValueType = pb.ROLE_USER
) -> pb.Message:
    message = pb.Message(role=role, origin=origin)
    message.content.add(text=clean(text))
    return message


def attachment_of(block: pb.Block) -> Attachment | None:
    """The block's image or document, if it is one."""
    kind = block.WhichOneof("kind")
    return block.image if kind == "image" else block.document if kind == "document" else None


def text_of(blocks: Iterable[pb.Block]) -> str:
    """The text blocks, joined. Thinking, calls and results are left out."""
    return "".join([block.text for block in blocks])
