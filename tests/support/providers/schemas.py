"""What each vendor refuses in a tool's schema, by its documentation and its users' bug reports."""

import re

import jsonschema_rs

from .rules import need, only

_GEMINI_FIELDS = """type format title description nullable enum items minItems maxItems properties required
minProperties maxProperties minLength maxLength pattern example anyOf default minimum maximum"""


def check_tool_schemas(body):
    for tool in body.get("tools", []):
        if schema := tool.get("input_schema"):
            _check_anthropic(schema)
        elif schema := tool.get("function", tool).get("parameters"):
            (_check_gemini if "gemini" in body.get("model", "") else _check_openai)(schema)


def _nodes(schema):
    if isinstance(schema, dict):
        yield schema
        inner = [schema.get("items"), schema.get("additionalProperties")]
        inner += [each for key in ("anyOf", "oneOf", "allOf", "prefixItems") for each in schema.get(key, ())]
        inner += [e for key in ("properties", "$defs", "definitions") for e in schema.get(key, {}).values()]
        for each in inner:
            yield from _nodes(each)


def _check_draft(schema):
    try:
        jsonschema_rs.Draft202012Validator(schema, offline=True)
    except ValueError as error:
        need(False, f"JSON schema is invalid. It must match JSON Schema draft 2020-12: {error}")


def _check_anthropic(schema):
    _check_draft(schema)
    for name in (name for node in _nodes(schema) for name in node.get("properties", ())):
        need(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name), "Property keys should match pattern")


def _check_openai(schema):
    _check_draft(schema)
    need("properties" in schema, "object schema missing properties")
    for node in _nodes(schema):
        if "array" in node.get("type", ()):
            need(isinstance(node.get("items"), dict), "array schema missing items")
        for pattern in (node.get("pattern", ""), *node.get("patternProperties", ())):
            need("\\p{" not in pattern, f"{pattern!r} is not a 'regex'")
            need("(?!" not in pattern and "(?=" not in pattern, "regex lookaround is not supported")


def _check_gemini(schema):
    for node in _nodes(schema):
        only(node, _GEMINI_FIELDS)
        if "anyOf" in node:
            need(len(node) == 1, "When using any_of, it must be the only field set")
            continue
        need(isinstance(kind := node.get("type"), str), "schema didn't specify the schema type field")
        need(kind != "array" or node.get("items"), "items: missing field")
        need(node.get("format") in (None, "enum", "date-time"), "only 'enum' and 'date-time' are supported")
        need("enum" not in node or kind == "string", "enum: only allowed for STRING type")
        need(all(node.get("enum", ())), "enum: cannot be empty")
        need(set(node.get("required", ())) <= set(node.get("properties", ())), "property is not defined")
