"""Rules that the APIs share."""

import hashlib
import json
import re

_UNENFORCED = {"minimum", "maximum", "minLength", "maxLength", "oneOf", "not", "patternProperties", "$ref"}


class Refused(Exception):
    """The real API would answer 400."""


def need(condition, message):
    if not condition:
        raise Refused(message)


def digest(*values):
    return hashlib.sha256(json.dumps(values).encode()).hexdigest()


def only(fields, allowed):
    extra = fields.keys() - set(allowed.split())
    need(not extra, f"unknown fields: {sorted(extra)}")


def check_name(name, limit=64):
    need(re.fullmatch(rf"[A-Za-z0-9_-]{{1,{limit}}}", name), f"{name!r} does not match the pattern")


def check_tools(tools, schema_key):
    need(len({tool["name"] for tool in tools}) == len(tools), "tool names must be unique")
    for tool in tools:
        check_name(tool["name"])
        schema = tool[schema_key]
        need(schema.get("type") == "object", "a tool's schema must be an object's")
        need(not schema.keys() & {"anyOf", "oneOf", "allOf"}, "no combinator at the top of a tool's schema")


def check_strict(schema, all_required, top=True):
    need(not top or schema.get("type") == "object", "the output schema must be an object's")
    need(not schema.keys() & _UNENFORCED, "the output schema has an unsupported keyword")
    fields = schema.get("properties", {})
    if schema.get("type") == "object":
        need(schema.get("additionalProperties") is False, "additionalProperties must be false")
        need(not all_required or set(schema["required"]) == set(fields), "every field must be required")
    for inner in (*fields.values(), *schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        check_strict(inner, all_required, top=False)


class Calls:
    """Every call has a new id, and one result before the conversation goes on."""

    def __init__(self, id_limit=64):
        self.seen, self.open, self.id_limit = set(), set(), id_limit

    def ask(self, id, name, arguments):
        check_name(id, self.id_limit)
        check_name(name)
        need(isinstance(arguments, dict), "arguments must be an object")
        need(id not in self.seen, f"duplicate call id {id}")
        self.seen.add(id)
        self.open.add(id)

    def answer(self, id):
        need(id in self.open, f"a result for {id}, which is not an open call")
        self.open.remove(id)

    def settled(self):
        need(not self.open, f"no result for {sorted(self.open)}")
