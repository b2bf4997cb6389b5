"""A schema reduced to the subset of OpenAPI that Gemini takes. It refuses any keyword outside that."""

from typing import Any

from noeta_server.models.encoding import Json
from noeta_server.models.schemas.nodes import any_of, tell, types_of
from noeta_server.schemas.references import target_of

_KEPT = {
    "string": ("minLength", "maxLength", "pattern"),
    "integer": ("minimum", "maximum"),
    "number": ("minimum", "maximum"),
    "boolean": (),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_TOLD = (
    *("enum", "format", "default", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("uniqueItems", "prefixItems", "patternProperties", "propertyNames", "not"),
)
_TYPE_OF = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_NOT_ARRAYS = [{"type": kind} for kind in ("string", "number", "boolean", "object")]
# Every schema needs a type, so "any value" has to be spelled out.
_ANYTHING: list[Json] = [*_NOT_ARRAYS, {"type": "array", "items": {"anyOf": _NOT_ARRAYS}}]
# Inlining references can multiply a schema's size, so it stops after this many nodes.
_MAX_NODES = 2_000


def is_gemini(model: str) -> bool:
    return "gemini" in model.lower()


def for_gemini(schema: Json) -> Json:
    return _Reduction(schema).reduce(schema, ("#",))


class _Reduction:
    def __init__(self, root: Json) -> None:
        self._root, self._nodes = root, 0

    def reduce(self, node: Json, within: tuple[str, ...]) -> Json:
        """`within` holds the references that are being inlined."""
        choices = self._choices(node, within)
        typed = [choice for choice in choices if choice["type"] != "null"]
        if len(typed) < len(choices):
            typed = [choice | {"nullable": True} for choice in typed or [{"type": "string"}]]
        # Nothing may stand beside `anyOf`, so each choice carries the description.
        return any_of(typed or _ANYTHING)

    def _choices(self, given: Json, within: tuple[str, ...]) -> list[Json]:
        self._nodes += 1
        node = dict(given)
        if (reference := node.pop("$ref", None)) is not None:
            target = target_of(reference, self._root)
            target = target if isinstance(target, dict) else {}
            if reference in within or self._nodes > _MAX_NODES:
                target = {"type": types_of(target)}
            return self._choices(_merged(target, node), (*within, reference))
        if parts := node.pop("allOf", None):
            rest = {"allOf": [*parts[0].get("allOf", ()), *parts[1:]]}
            return self._choices(_merged(parts[0], node) | rest, within)
        if (parts := node.pop("anyOf", None) or node.pop("oneOf", None)) and self._nodes <= _MAX_NODES:
            return [choice for part in parts for choice in self._choices(_merged(node, part), within)]
        if "const" in node:
            node["enum"] = [node.pop("const")]
        kinds = types_of(node) or [_TYPE_OF.get(type(value), "null") for value in node.get("enum", ())]
        if not kinds and "properties" in node:
            kinds = ["object"]
        return [self._typed(node, kind, within) for kind in dict.fromkeys(kinds or _KEPT)]

    def _typed(self, node: Json, kind: str, within: tuple[str, ...]) -> Json:
        made: Json = {"type": kind}
        made |= {key: node[key] for key in ("description", *_KEPT.get(kind, ())) if key in node}
        told = {key: node[key] for key in _TOLD if key in node}
        # Only strings may be listed, and none of them may be empty.
        values = [value for value in node.get("enum", ()) if value is not None]
        if kind == "string" and values and all(isinstance(value, str) and value for value in values):
            made["enum"] = values
            del told["enum"]
        if kind == "array":
            # There are no tuples, so each place allows what any of them does.
            places = [*node.get("prefixItems", ()), node.get("items", {})]
            made["items"] = self.reduce(any_of(places), within) if all(places) else any_of(_ANYTHING)
        if kind == "object":
            if fields := node.get("properties"):
                made["properties"] = {name: self.reduce(each, within) for name, each in fields.items()}
                made["required"] = [name for name in node.get("required", ()) if name in fields]
            if isinstance(others := node.get("additionalProperties"), dict) and others:
                told["additionalProperties"] = self.reduce(others, within)
        tell(made, told)
        return made


def _merged(first: Json, second: Json) -> Json:
    """Join two schemas that both apply. Where they differ, the second wins, which only loosens the rule."""
    merged: dict[str, Any] = first | second
    merged["properties"] = first.get("properties", {}) | second.get("properties", {})
    merged["required"] = list(dict.fromkeys([*first.get("required", ()), *second.get("required", ())]))
    return {key: value for key, value in merged.items() if value or key not in ("properties", "required")}
