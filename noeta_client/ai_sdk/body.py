"""Reads what `useChat` posts. It may hold the whole chat, of which one message is used."""

import base64
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.limits import IMAGE_TYPES, PDF_TYPE
from noeta_client.contract.text import checked_json, clean, clip, from_json
from noeta_client.errors import InvalidRequest, TooLarge

# A reply's id is that of the user's message with this added.
REPLY_SUFFIX = ":reply"


class Verdict(msgspec.Struct):
    id: str
    approved: bool
    reason: str | None = None


@dataclass
class NewMessage:
    id: str
    regenerate: bool
    text: str = ""
    images: list[pb.Image] = field(default_factory=list)
    documents: list[pb.Document] = field(default_factory=list)


@dataclass
class Continuation:
    """The browser holds the reply to this message through the event `seq`, and wants the rest."""

    id: str
    seq: int
    verdicts: list[Verdict]
    # The calls that it holds with an approval, answered or not.
    offered: list[str]


class _Body(msgspec.Struct, rename="camel"):
    messages: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None


class _Message(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(min_length=1)]
    role: Literal["user", "assistant"]
    parts: list[dict[str, Any]]
    metadata: Any = None


class _Text(msgspec.Struct, tag="text"):
    text: str


class _File(msgspec.Struct, tag="file", rename="camel"):
    media_type: str
    url: str
    filename: str | None = None


class _Place(msgspec.Struct):
    seq: int = 0


class _Metadata(msgspec.Struct):
    noeta: _Place = msgspec.field(default_factory=_Place)


def read_body(given: object, max_chars: int) -> NewMessage | Continuation:
    asked = _parsed(given)
    # The reason for a decision reaches the model, as a message does.
    texts = [asked.text] if isinstance(asked, NewMessage) else [each.reason or "" for each in asked.verdicts]
    if any(len(text) > max_chars for text in texts):
        raise TooLarge(f"A message or a reason may have at most {max_chars:,} characters")
    return asked


def _parsed(given: object) -> NewMessage | Continuation:
    try:
        if isinstance(given, bytes | str):
            given = from_json(checked_json(given.decode() if isinstance(given, bytes) else given))
        body = msgspec.convert(given, _Body)
        # An approval may be given in a reply that is no longer the last message.
        named = (m for m in body.messages if m.get("role") == "assistant" and m.get("id") == body.message_id)
        message = msgspec.convert(next(named, body.messages[-1]), _Message)
        if message.role == "assistant":
            return _continuation(message)
        return _new_message(message, body.trigger == "regenerate-message")
    except (ValueError, msgspec.ValidationError) as error:
        raise InvalidRequest(f"The chat request cannot be used: {clip(clean(str(error)), 300)}") from None


def _continuation(message: _Message) -> Continuation:
    seq = msgspec.convert(message.metadata or {}, _Metadata).noeta.seq
    if seq <= 0 or not message.id.endswith(REPLY_SUFFIX):
        raise ValueError("its reply did not pause for an approval; call resumeStream() to get the rest")
    answered = [part.get("approval") for part in message.parts if part.get("state") == "approval-responded"]
    offered = [part.get("toolCallId") for part in message.parts if part.get("approval")]
    return Continuation(
        message.id.removesuffix(REPLY_SUFFIX),
        seq,
        msgspec.convert(answered, list[Verdict]),
        msgspec.convert(offered, list[str]),
    )


def _new_message(message: _Message, regenerate: bool) -> NewMessage:
    if message.id.endswith(REPLY_SUFFIX):
        raise ValueError(f"only a reply's id may end with {REPLY_SUFFIX!r}")
    parts = msgspec.convert(message.parts, list[_Text | _File])
    new = NewMessage(message.id, regenerate)
    new.text = "\n\n".join(part.text for part in parts if isinstance(part, _Text) and part.text)
    for part in parts:
        if isinstance(part, _Text):
            continue
        if part.media_type in IMAGE_TYPES:
            new.images.append(pb.Image(media_type=part.media_type, data=_data_of(part)))
        elif part.media_type == PDF_TYPE:
            name = clean(part.filename or "")
            new.documents.append(pb.Document(media_type=PDF_TYPE, data=_data_of(part), name=name))
        else:
            raise ValueError(f"a file must be one of {', '.join((*IMAGE_TYPES, PDF_TYPE))}")
    if not (new.text or new.images or new.documents):
        raise ValueError("its message is empty")
    return new


def _data_of(file: _File) -> bytes:
    head, _, data = file.url.partition(",")
    if not (head.startswith("data:") and head.endswith(";base64")):
        raise ValueError("a file must be a base64 data URL, since no URL is fetched")
    return base64.b64decode(data, validate=True)
