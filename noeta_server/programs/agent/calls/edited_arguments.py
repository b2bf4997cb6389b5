"""Applying a reviewer's changes to a call's arguments."""

from collections.abc import Callable, Iterator

import msgspec

from noeta_client.contract.text import clean, clip, from_json, to_json
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task.approvals import Approval

_QUOTED_CHARS = 500
_KINDS = {str: "text", bool: "true or false", list: "a list", dict: "an object", type(None): "null"}
# Values stay as raw JSON, so that those which the reviewer left alone are kept byte for byte.
_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


def merged(original: str, changes: str, may_add: Callable[[str], bool] = lambda key: True) -> str:
    """Objects are merged key by key at every depth. Any other value replaces the one that was there."""
    if not (_is_object(original) and _is_object(changes)):
        return changes
    fields = _fields(original)
    for key, value in _fields(changes).items():
        if key in fields:
            fields[key] = msgspec.Raw(merged(_text(fields[key]), _text(value), may_add))
        elif may_add(key):
            fields[key] = value
    return to_json(fields)


def added_keys(original: str, changes: str) -> Iterator[str]:
    """The keys, at any depth, that the changes have and the original lacks."""
    if _is_object(original) and _is_object(changes):
        fields = _fields(original)
        for key, value in _fields(changes).items():
            yield from added_keys(_text(fields[key]), _text(value)) if key in fields else [key]


def misfit(original: str, changes: str) -> str:
    """Why the changes may not mean what was intended, for a tool whose schema is not known."""
    fields = _fields(original)
    for key, value in _fields(changes).items():
        if key not in fields:
            return f"The call has no argument {key!r}; it has {', '.join(fields) or 'none'}."
        before, after = _text(fields[key]), _text(value)
        if _is_object(before) and _is_object(after):
            if problem := misfit(before, after):
                return problem
        elif len(kinds := {_kind(before), _kind(after)}) > 1 and "null" not in kinds:
            return f"The argument {key!r} must stay {_kind(before)}."
    return ""


def refuse_edit(verdict: Verdict, edit: Approval, why: str) -> None:
    """Have the person asked again, about the arguments as they were."""
    verdict.edit_refused = True
    verdict.ask = (
        f"The edit {clip(edit.changes_json, _QUOTED_CHARS)} was refused. "
        f"{clip(clean(why), 2 * _QUOTED_CHARS)}\n{verdict.ask or f'Allow {verdict.use.name}?'}"
    )


def _kind(text: str) -> str:
    return _KINDS.get(type(from_json(text)), "a number")


def _is_object(text: str) -> bool:
    return text.lstrip().startswith("{")


def _text(value: msgspec.Raw) -> str:
    return bytes(value).decode()
