"""Between A2A's parts and the blocks of a message."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from a2a.types import a2a_pb2 as a2a
from a2a.utils.errors import ContentTypeNotSupportedError, InvalidParamsError
from google.protobuf import json_format
from google.protobuf.struct_pb2 import Value

from noeta_client import v1 as pb
from noeta_client.content import attachment_of
from noeta_client.contract.a2a import MOST_EXACT, read_value
from noeta_client.contract.limits import IMAGE_TYPES, MIB, PDF_TYPE
from noeta_client.contract.text import clip, to_json
from noeta_server.web.a2a.sizes import has_few_values
from noeta_server.web.writing import JSON

# Protobuf's readers stop at 100 nested messages, and each level of an object takes three.
_MOST_DEPTH = 24
# This keeps an answer, as text and as data, within what a gRPC client accepts by default.
_MOST_DATA_BYTES = MIB


def blocks_of(parts: Sequence[a2a.Part], for_workflow: bool) -> list[pb.Block]:
    blocks = [block for block in map(_block, parts) if attachment_of(block) or block.text.strip()]
    if not blocks:
        raise InvalidParamsError("The message is empty or only white space")
    if for_workflow and any(map(attachment_of, blocks)):
        raise ContentTypeNotSupportedError("A workflow takes text or data, and no files")
    if for_workflow and len(blocks) > 1:
        raise InvalidParamsError("A workflow takes its input as one text part or one data part")
    return blocks


def _block(part: a2a.Part) -> pb.Block:
    if part.HasField("text"):
        return pb.Block(text=part.text)
    if part.HasField("data"):
        return pb.Block(text=to_json(read_data(part.data)))
    if part.HasField("url"):
        raise ContentTypeNotSupportedError("URLs are never fetched; send the file's bytes as a raw part")
    if not part.HasField("raw"):
        raise InvalidParamsError("A part needs text, data or raw bytes")
    media_type = part.media_type.partition(";")[0].strip().lower()
    if media_type in IMAGE_TYPES:
        return pb.Block(image=pb.Image(media_type=media_type, data=part.raw))
    if media_type == PDF_TYPE:
        return pb.Block(document=pb.Document(media_type=media_type, data=part.raw, name=part.filename))
    if media_type.startswith("text/") or media_type == JSON:
        try:
            return pb.Block(text=part.raw.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise InvalidParamsError(f"The file of type {clip(media_type, 60)!r} is not UTF-8") from None
    allowed = ", ".join(["text/*", JSON, *IMAGE_TYPES, PDF_TYPE])
    raise ContentTypeNotSupportedError(
        f"A file's mediaType is {clip(media_type, 60)!r}, and not one of {allowed}"
    )


def read_data(value: Value) -> Any:
    try:
        return read_value(value)
    except ValueError as error:
        raise InvalidParamsError(str(error)) from None


def parts_of(blocks: Iterable[pb.Block]) -> list[a2a.Part]:
    """A file is only mentioned, since its sender has it and it may be far larger than a response."""
    return [
        a2a.Part(text=f"[{file.media_type}]" if (file := attachment_of(block)) else block.text)
        for block in blocks
    ]


def data_part(data: Any) -> a2a.Part:
    part = a2a.Part(media_type=JSON)
    json_format.ParseDict(data, part.data)
    return part


def as_data(text: str) -> Any:
    """The JSON object or array that the text is, or None unless a data part can hold it unchanged."""
    if not text.lstrip().startswith(("{", "[")) or len(text.encode()) > _MOST_DATA_BYTES:
        return None
    try:
        data = msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError):
        return None
    return data if has_few_values(data) and _fits(data, _MOST_DEPTH) else None


def _fits(data: Any, depth: int) -> bool:
    if isinstance(data, dict | list):
        inner = data.values() if isinstance(data, dict) else data
        return depth > 0 and all(_fits(each, depth - 1) for each in inner)
    return not isinstance(data, int) or abs(data) <= MOST_EXACT
