"""Building and reading conversation messages."""

from collections.abc import Iterable

from noeta_client import v1 as pb
from noeta_client.contract.text import clean


def text_message(
    text: str, origin: pb.Origin.ValueType = pb.ORIGIN_UNSPECIFIED, role: pb.Role.ValueType = pb.ROLE_USER
) -> pb.Message:
    message = pb.Message(role=role, origin=origin)
    message.content.add(text=clean(text))
    return message


def text_of(blocks: Iterable[pb.Block]) -> str:
    """The text blocks, joined. Thinking, calls and results are left out."""
    return "".join([block.text for block in blocks])
