"""A tool's schema, rewritten to leave out what OpenAI or Anthropic refuses.

Both get the same form, since a gateway may pass a request in one vendor's API to the other's model.
"""

import functools
import re
import warnings
from typing import Any, NamedTuple

import msgspec

from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.models.encoding import Json, wire_name
from noeta_server.models.schemas.gemini import for_gemini, is_gemini
from noeta_server.models.schemas.nodes import any_of, tell, types_of
from noeta_server.schemas.references import target_of

_COMBINATORS = ("anyOf", "oneOf", "allOf")
_REFUSED_AT_THE_TOP = (*_COMBINATORS, "enum", "const", "not")
# The keywords that hold one schema, a list of schemas, and schemas by name.
_ONE = {"items", "contains", "not", "if", "then", "else", "propertyNames"}
_ONE_OR_BOOLEAN = {"additionalProperties", "unevaluatedProperties", "unevaluatedItems"}
_LISTED = {*_COMBINATORS, "prefixItems"}
_NAMED = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_DEFINITION = re.compile(r"#(/(\$defs|definitions)/[^/]+)?")
# Anthropic allows only these property names.
_PROPERTY = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_LOOKAROUND_OR_BACKREFERENCE = re.compile(r"\(\?<?[=!]|\\[1-9]")


class Fitted(NamedTuple):
    schema: msgspec.Raw
    # The name that the model sees, for each property that had to be renamed.
    renamed: dict[str, str]


def function_of(tool: ToolSpec, schema_key: str = "parameters", *, model: str = "") -> Json:
    schema = _gemini_schema(tool.schema_json) if is_gemini(model) else fitted(tool.schema_json).schema
    return {"name": wire_name(tool.name), "description": tool.description, schema_key: schema}


@functools.lru_cache(maxsize=1024)
def _gemini_schema(schema_json: str) -> msgspec.Raw:
    return msgspec.Raw(to_json(for_gemini(msgspec.json.decode(fitted(schema_json).schema))))


@functools.lru_cache(maxsize=1024)
def fitted(schema_json: str) -> Fitted:
    fitting = _Fitting(from_json(schema_json, {}))
    schema = fitting.fit(fitting.root)
    if fitting.hoisted:
        schema["$defs"] = schema.get("$defs", {}) | fitting.hoisted
    _make_plain_object(schema)
    return Fitted(msgspec.Raw(to_json(schema)), fitting.renamed)


def _make_plain_object(schema: Json) -> None:
    """The top may not be a choice or a reference, so it lists the properties of all that it led to."""
    if isinstance(target := target_of(schema.get("$ref"), schema), dict):
        del schema["$ref"]
        schema.update(target | schema)
    offered: dict[str, list[Json]] = {}
    parts, seen = [schema], set()
    for part in parts:
        if isinstance(part, dict) and id(part) not in seen:
            seen.add(id(part))
            for name, each in part.get("properties", {}).items():
                offered.setdefault(name, []).append(each)
            parts += [target_of(part.get("$ref"), schema)]
            parts += [each for key in _COMBINATORS for each in part.get(key, ())]
    tell(schema, {key: schema.pop(key) for key in _REFUSED_AT_THE_TOP if key in schema})
    schema["type"] = "object"
    own = schema.get("properties", {})
    schema["properties"] = {name: own.get(name) or any_of(choices) for name, choices in offered.items()}


class _Fitting:
    def __init__(self, root: Any) -> None:
        self.root = root
        self.renamed: dict[str, str] = {}
        self.hoisted: Json = {}

    def fit(self, given: Any) -> Json:
        if not isinstance(given, dict):
            return {"not": {}} if given is False else {}
        node = dict(given)
        _upgrade(node)
        _give_items(node)
        _tell_patterns(node)
        for key, value in node.items():
            if key in _ONE or (key in _ONE_OR_BOOLEAN and isinstance(value, dict)):
                node[key] = self.fit(value)
            elif key in _LISTED and isinstance(value, list):
                node[key] = [self.fit(each) for each in value]
            elif key in _NAMED and isinstance(value, dict):
                name_of = self._name if key in ("properties", "dependentSchemas") else str
                node[key] = {name_of(name): self.fit(each) for name, each in value.items()}
            elif key == "required" and isinstance(value, list):
                node[key] = [self._name(name) for name in value]
            elif key == "$ref" and isinstance(value, str):
                node[key] = self._reference(value)
        return node

    def _name(self, name: str) -> str:
        return name if _PROPERTY.fullmatch(name) else self.renamed.setdefault(name, wire_name(name))

    def _reference(self, reference: str) -> str:
        """Copy the target to `$defs` if the path to it might be renamed or moved."""
        if _DEFINITION.fullmatch(reference) or (target := target_of(reference, self.root)) is None:
            return reference
        if (name := wire_name(reference)) not in self.hoisted:
            # The name is taken first, since the target may refer to itself.
            self.hoisted[name] = {}
            self.hoisted[name] = self.fit(target)
        return f"#/$defs/{name}"


def _upgrade(node: Json) -> None:
    """Rewrite the forms of older drafts that are invalid in 2020-12, the only one that Anthropic takes."""
    if "2020-12" not in str(node.get("$schema")):
        node.pop("$schema", None)
    if "#" in str(node.get("$id")):
        del node["$id"]
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and bound in node:
            node[exclusive] = node.pop(bound)
    if isinstance(node.get("items"), list):
        node["prefixItems"], node["items"] = node["items"], node.pop("additionalItems", {})
    if node.get("prefixItems") == []:
        del node["prefixItems"]


def _give_items(node: Json) -> None:
    """OpenAI wants every array to have `items`, and wants that to be an object."""
    if node.get("items") is False:
        places = node.get("prefixItems", [])
        node["maxItems"] = min(len(places), node.get("maxItems", len(places)))
        node["items"] = any_of(places) if places else {}
    elif "array" in types_of(node):
        node.setdefault("items", {})


def _tell_patterns(node: Json) -> None:
    if "pattern" in node and not _is_portable(node["pattern"]):
        tell(node, {"pattern": node.pop("pattern")})
    if not all(map(_is_portable, node.get("patternProperties", ()))):
        # Without the patterns, `additionalProperties` would apply to the properties that they allowed.
        tell(node, {k: node.pop(k) for k in ("patternProperties", "additionalProperties") if k in node})


def _is_portable(pattern: str) -> bool:
    """OpenAI refuses lookaround, and whatever Python's `re` cannot compile, such as \\p{L}."""
    try:
        with warnings.catch_warnings(action="ignore"):
            re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return not _LOOKAROUND_OR_BACKREFERENCE.search(pattern)
