"""Translating the keys of a call's arguments between a tool's own names and those that the model sees.

The log, approvals and the tool have only the tool's own names. A changed name ends in a hash of the
original, so it can be translated wherever it stands in the arguments.
"""

import re

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.schemas.tools import fitted

_Renames = dict[str, dict[str, str]]
_STRING = re.compile(r'("(?:[^"\\]+|\\.)*+"?)(\s*:)?', re.DOTALL)


def with_wire_keys(request: ModelRequest) -> ModelRequest:
    """The request, with its earlier calls spelled as the model wrote them."""
    if not (renames := _renames(request)):
        return request
    return msgspec.structs.replace(request, messages=[_renamed(each, renames) for each in request.messages])


def restore_keys(response: pb.ModelResponse, request: ModelRequest) -> None:
    back = {tool: {new: old for old, new in names.items()} for tool, names in _renames(request).items()}
    _rename(response.message, back)


def _renames(request: ModelRequest) -> _Renames:
    return {tool.name: names for tool in request.tools if (names := fitted(tool.schema_json).renamed)}


def _renamed(message: pb.Message, renames: _Renames) -> pb.Message:
    if not any(block.tool_use.name in renames for block in message.content):
        return message
    (copy := pb.Message()).CopyFrom(message)
    _rename(copy, renames)
    return copy


def _rename(message: pb.Message, renames: _Renames) -> None:
    for block in message.content:
        if names := renames.get(block.tool_use.name):
            block.tool_use.input_json = _with_keys(block.tool_use.input_json, names)


def _with_keys(text: str, names: dict[str, str]) -> str:
    """Edit the text itself, so that numbers keep every digit and unfinished JSON stays as it is."""

    def replace(found: re.Match[str]) -> str:
        try:
            name = names.get(from_json(found[1])) if found[2] else None
        except msgspec.DecodeError:
            name = None
        return found[0] if name is None else to_json(name) + found[2]

    return _STRING.sub(replace, text)
