"""An output schema in the form that providers enforce, where it has one."""

import functools
from typing import Any

from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.models.encoding import Json
from noeta_server.models.schemas.gemini import for_gemini, is_gemini

_NOTES = {"$schema", "$id", "$comment", "$defs", "definitions", "default", "examples"}
_COPIED = {"type", "enum", "const", "title", "description", "required"}
# Under every provider's caps on the size of an enforced schema.
_MAX_NODES, _MAX_DEPTH, _MAX_CHOICES, _MAX_LITERALS = 100, 8, 16, 250


def output_rules(request: ModelRequest, *, optional_fields: bool, model: str = "") -> tuple[str, Json | None]:
    """The system prompt, and the output schema if the provider can enforce it.

    The prompt states the schema either way: some servers enforce one without showing it to the model.
    """
    if not (schema_json := request.output_schema_json):
        return request.system.strip() and request.system, None
    rule = f"Your final answer must be only JSON, with no code fence, that matches this schema: {schema_json}"
    schema = _enforceable(schema_json, optional_fields)
    return f"{request.system}\n\n{rule}".lstrip(), for_gemini(schema) if schema and is_gemini(
        model
    ) else schema


@functools.lru_cache(maxsize=256)
def _enforceable(schema_json: str, optional_fields: bool) -> Json | None:
    root = from_json(schema_json)
    try:
        schema = _Narrowing(root, optional_fields).narrow(root, 0)
    except (ValueError, LookupError, TypeError, AttributeError):
        # Beyond strict mode, or not a well-formed schema at all.
        return None
    return schema if schema.get("type") == "object" and "anyOf" not in schema else None


class _Narrowing:
    """Closes objects and inlines references. Whatever matches the result matches the original."""

    def __init__(self, root: Json, optional_fields: bool) -> None:
        self._root, self._optional_fields = root, optional_fields
        self._nodes = self._choices = self._literals = 0

    def narrow(self, node: Any, depth: int) -> Json:
        self._nodes += 1
        rest = {key: value for key, value in node.items() if key not in _NOTES}
        if "$ref" in rest and rest.keys() <= {"$ref", "title", "description"} and depth < _MAX_DEPTH:
            _, section, name = rest.pop("$ref").split("/")
            return self.narrow(self._root[section][name], depth + 1) | rest
        made = {key: rest.pop(key) for key in list(rest) if key in _COPIED}
        kinds = made["type"] if isinstance(made.get("type"), list) else [made.get("type")]
        self._choices += len(kinds) > 1 or "anyOf" in rest
        if self._nodes > _MAX_NODES or depth > _MAX_DEPTH or self._choices > _MAX_CHOICES:
            raise ValueError("too large")
        self._check_literals([*made.get("enum", ()), made.get("const"), *rest.get("properties", ())])
        self._literals += len(made.get("enum", ()))
        if "anyOf" in rest:
            made["anyOf"] = [self.narrow(each, depth + 1) for each in rest.pop("anyOf")]
        if "array" in kinds:
            made["items"] = self.narrow(rest.pop("items"), depth + 1)
        if "object" in kinds:
            self._close(made, rest, depth)
        if rest or not ("type" in made or "anyOf" in made):
            raise ValueError("a keyword that is not enforced")
        return made

    def _check_literals(self, literals: list[Any]) -> None:
        """Strict mode takes only plain values, and no quote or line break in a value or a name."""
        if self._literals + len(literals) > _MAX_LITERALS:
            raise ValueError("too many values")
        for each in literals:
            if isinstance(each, dict | list) or (isinstance(each, str) and to_json(each) != f'"{each}"'):
                raise ValueError("a value that is not enforced")

    def _close(self, made: Json, rest: Json, depth: int) -> None:
        fields = {name: self.narrow(each, depth + 1) for name, each in rest.pop("properties").items()}
        required = set(made.setdefault("required", []))
        optional = fields.keys() - required
        self._choices += len(optional)
        if rest.pop("additionalProperties", False) is not False or required - fields.keys():
            raise ValueError("an open object")
        if optional and (not self._optional_fields or self._choices > _MAX_CHOICES):
            raise ValueError("optional fields")
        made.update(properties=fields, additionalProperties=False)
