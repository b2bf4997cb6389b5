"""Requests built from a caller's arguments. The codec checks their types and cleans their text."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeVar

from google.protobuf.message import Message

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.content import Attachment
from noeta_client.contract.limits import BLOB_BYTES, MIB
from noeta_client.contract.sizes import check_bytes, chunks
from noeta_client.errors import InvalidRequest, TooLarge

_NewTask = TypeVar("_NewTask", pb.CreateRequest, pb.ForkRequest)

# Attachments past this total travel as blobs, which keeps them out of every read of the log.
_INLINE_BYTES = MIB


def new_task(
    kind: type[_NewTask], text: str | None, attachments: Sequence[Attachment], **fields: Any
) -> tuple[_NewTask, list[bytes]]:
    """A request that creates a task, and the blobs that must be uploaded before it is sent."""
    blobs: list[bytes] = []
    if attachments:
        fields["say"] = {"message": message(text, attachments, blobs)}
    else:
        fields["text"] = text
    request = from_builtins(fields, kind)
    request.request_id = random_key()
    check_size(request)
    return request, blobs


def post(task_id: str, body: pb.InboxBody | Mapping[str, Any], dedupe_key: str | None) -> pb.PostRequest:
    fields = {"task_id": task_id, "body": body, "dedupe_key": dedupe_key or random_key()}
    request = from_builtins(fields, pb.PostRequest)
    check_size(request)
    return request


def say(
    task_id: str, text: str, attachments: Sequence[Attachment], dedupe_key: str | None, **fields: Any
) -> tuple[pb.PostRequest, list[bytes]]:
    """A request that posts a message, and the blobs that must be uploaded before it is sent."""
    blobs: list[bytes] = []
    body = {"kind": "message", "message": message(text, attachments, blobs), **fields}
    return post(task_id, body, dedupe_key), blobs


def set_budget(task_id: str, tokens: int | None, usd: float | None) -> pb.SetBudgetRequest:
    fields = {"task_id": task_id, "budget": {"tokens": tokens, "usd": usd}, "dedupe_key": random_key()}
    return from_builtins(fields, pb.SetBudgetRequest)


def message(text: str | None, attachments: Sequence[Attachment], blobs: list[bytes]) -> dict[str, Any]:
    """A person's message. The data of each attachment that is too large to go inline is added to `blobs`."""
    content: list[Any] = [{"type": "text", "text": text}] if text or not attachments else []
    room = _INLINE_BYTES
    for given in attachments:
        if not isinstance(given, Attachment):
            raise InvalidRequest(
                "Give each image as Image(media_type=..., data=...), and each PDF as a Document"
            )
        block = pb.Block(image=given) if isinstance(given, pb.Image) else pb.Block(document=given)
        held, data = block.image if isinstance(given, pb.Image) else block.document, given.data
        if len(data) <= room:
            room -= len(data)
        else:
            check_blob(data)
            blobs.append(data)
            held.data, held.blob_id = b"", hashlib.sha256(data).hexdigest()
        content.append(block)
    return {"role": "user", "content": content}


def check_blob(data: bytes) -> None:
    if not isinstance(data, bytes):
        raise InvalidRequest(f"A blob is bytes, not {type(data).__name__}")
    if len(data) > BLOB_BYTES:
        raise TooLarge(f"The data is {len(data):,} bytes and the limit is {BLOB_BYTES // MIB} MiB; send less")


def check_size(request: Message) -> None:
    check_bytes(request.ByteSize(), "The request")


def random_key() -> str:
    return os.urandom(16).hex()


def upload(data: bytes, task_id: str) -> Iterator[pb.PutBlobRequest]:
    return (pb.PutBlobRequest(task_id=task_id, chunk=chunk) for chunk in chunks(data))
