"""Reads the text, the JSON and the files that arguments give."""

import json
import mimetypes
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NoReturn

from noeta_client import codec
from noeta_client import v1 as pb
from noeta_client.contract.limits import BLOB_BYTES, ITEM_BYTES, JSON_DEPTH, MIB, PDF_TYPE
from noeta_client.contract.text import clean, clip
from noeta_server.cli.common.exits import CommandError


def message_text(argument: str) -> str:
    text = _read_input() if argument == "-" else argument
    if not text.strip():
        raise CommandError("the message is empty; give some text")
    return text


def _read_input() -> str:
    data = sys.stdin.buffer.read(ITEM_BYTES + 1)
    if len(data) > ITEM_BYTES:
        raise CommandError(
            f"the message is over the limit of {ITEM_BYTES // MIB} MiB; shorten it, or name a file to read"
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise CommandError(f"standard input is not UTF-8 at byte {error.start}; convert it first") from None


def json_value(text: str, source: str) -> Any:
    try:
        # People write these by hand, and this parser gives a fault's line and shows repeated keys.
        return json.loads(clean(text), object_pairs_hook=_once_each, parse_constant=_refuse)
    except ValueError as error:
        raise CommandError(f"{source} is not valid JSON: {error}") from None
    except RecursionError:
        raise CommandError(f"{source} is nested more than {JSON_DEPTH} levels deep") from None


def _once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {clip(key, 80)!r} is given twice in one object; keep one")
        found[key] = value
    return found


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"it has {constant}, which JSON cannot hold")


def read_config(text: str | None) -> dict[str, Any]:
    config = {} if text is None else json_value(text, "--config")
    if not isinstance(config, dict):
        raise CommandError('--config must be a JSON object, such as {"max_turns": 20}')
    # The config is checked now. A chat creates its task only after the first message, which an error would
    # then lose.
    codec.from_builtins(config, pb.TaskConfig)
    return config


def read_scope(context: str | None, secrets: Sequence[str] | None) -> dict[str, Any]:
    """The keyword arguments that a client sends along with a message."""
    given = None if context is None else json_value(context, "--context")
    if context is not None and not isinstance(given, dict):
        raise CommandError('--context must be a JSON object, such as {"user": "ann"}')
    return {"context": given, "secrets": read_secrets(secrets)}


def read_secrets(arguments: Sequence[str] | None) -> dict[str, str]:
    return dict(map(_read_secret, arguments or ()))


def _read_secret(argument: str) -> tuple[str, str]:
    name, _, variable = argument.partition("=")
    if not (value := os.environ.get(variable or name)):
        # The argument is not shown, in case it is the secret itself.
        raise CommandError(
            "--secret-env names a variable that is not set; give NAME=VARIABLE, and not a value"
        )
    return name, value


def read_schema(path: Path) -> dict[str, Any]:
    try:
        schema = json_value(_read(path, ITEM_BYTES).decode("utf-8-sig"), str(path))
    except UnicodeDecodeError as error:
        raise CommandError(f"{path} is not UTF-8 at byte {error.start}; convert it first") from None
    if not isinstance(schema, dict):
        raise CommandError(f"{path} must hold a JSON Schema object")
    return schema


def read_attachments(paths: Sequence[Path] | None) -> dict[str, Any]:
    """The files as the `images` and `documents` arguments of a client's methods."""
    # Python knows this type by itself only from 3.13.
    mimetypes.add_type("image/webp", ".webp")
    images, documents = [], []
    for path in paths or ():
        media_type = mimetypes.guess_type(path)[0] or ""
        if media_type == PDF_TYPE:
            documents.append(
                pb.Document(media_type=media_type, data=_read(path, BLOB_BYTES), name=clean(path.name))
            )
        elif media_type.startswith("image/"):
            images.append(pb.Image(media_type=media_type, data=_read(path, BLOB_BYTES)))
        else:
            raise CommandError(
                f"{path} is not named as an image or a PDF; give a .png, .jpg, .gif, .webp or .pdf file"
            )
    return {"images": images, "documents": documents}


def _read(path: Path, limit: int) -> bytes:
    with path.open("rb") as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise CommandError(f"{path} is over the limit of {limit // MIB} MiB")
    if not data:
        raise CommandError(f"{path} is empty")
    return data
