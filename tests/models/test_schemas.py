"""Any valid schema is sent in a form that the provider accepts, and arguments come back in the tool's own."""

import json

import jsonschema_rs
import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_message
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.schemas import problem_with
from tests.support.providers import APIS, Call

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def record(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


TREE = record(name=TEXT, children={"type": "array", "items": {"$ref": "#/$defs/Tree"}})
# Each schema, with arguments that fit it.
AWKWARD = [
    (record(a={"type": "array"}, b={"type": ["array", "null"]}, c=True), {"a": [1, []], "b": [], "c": 1}),
    (record(a={"type": "array", "prefixItems": [TEXT, WHOLE], "items": False}), {"a": ["x", 1]}),
    (record(a={"type": "array", "items": [TEXT], "additionalItems": WHOLE}), {"a": [""]}),
    (record(a=WHOLE | {"minimum": 0, "exclusiveMinimum": True}), {"a": 1}),
    (record(a=TEXT | {"pattern": r"^\p{L}+$"}, b=TEXT | {"pattern": "^(?!x)"}), {"a": "é", "b": "y"}),
    ({"patternProperties": {r"^\p{L}": WHOLE}, "additionalProperties": False}, {"é": 1}),
    ({"oneOf": [record(kind={"const": "a"}, n=WHOLE), record(kind={"const": "b"})]}, {"kind": "b"}),
    ({"allOf": [record(a=TEXT), record(b={"$ref": "#/allOf/0/properties/a"})]}, {"a": "", "b": ""}),
    (
        {"$ref": "#/$defs/Tree", "$defs": {"Tree": TREE}},
        {"name": "", "children": [{"name": "", "children": []}]},
    ),
    (
        record(a={"enum": [1, 2]}, b={"enum": ["", "x"]}, c=TEXT | {"format": "uri"}),
        {"a": 1, "b": "", "c": ""},
    ),
    (record(a={"anyOf": [TEXT, WHOLE, {"type": "null"}], "description": "An id."}), {"a": 1}),
    (record(a={"allOf": [record(x=TEXT), record(y=WHOLE)]}), {"a": {"x": "", "y": 1}}),
    (record(a={"type": "object", "additionalProperties": WHOLE, "required": ["k"]}), {"a": {"k": 1}}),
]


@pytest.fixture(params=[*((api, "test") for api in APIS), ("openai-chat", "gemini-test")], ids=" ".join)
def model(request, provider):
    return provider.model(*request.param)


def sent_schemas(provider):
    tools = [tool.get("function", tool) for tool in provider.requests[-1].body["tools"]]
    return [tool.get("parameters") or tool["input_schema"] for tool in tools]


async def test_a_fitted_schema_is_accepted_and_still_allows_the_arguments(provider, model, ask):
    provider.script("Fine.")
    tools = tuple(ToolSpec(f"t{n}", "", json.dumps(schema)) for n, (schema, _) in enumerate(AWKWARD))
    await ask(model, tools=tools)
    sent = sent_schemas(provider)
    for tool, schema, (_, arguments) in zip(tools, sent, AWKWARD, strict=True):
        assert problem_with(json.dumps(arguments), tool.schema_json) is None
        jsonschema_rs.validate(schema, arguments, offline=True)
    assert r"\p{L}" in sent[4]["properties"]["a"]["description"]
    assert list(sent[6]["properties"]) == ["kind", "n"]
    assert not jsonschema_rs.is_valid(sent[7], {"a": "", "b": 1}, offline=True)
    assert list(sent[8]["properties"]) == ["name", "children"]


async def test_renamed_properties_are_mapped_back_and_forth(provider, model, ask):
    rows = {"type": "array", "items": record(**{"ids[]": {"$ref": "#/properties/$top"}})}
    tools = (ToolSpec("find", "", json.dumps(record(**{"$top": WHOLE, "_top": TEXT, "rows": rows}))),)
    provider.script("Fine.")
    await ask(model, tools=tools)
    (schema,) = sent_schemas(provider)
    top, (ids,) = schema["required"][0], schema["properties"]["rows"]["items"]["properties"]
    arguments = '{"%s":9007199254740993,"_top":"%s","rows":[{"%s":1}]}'
    written = arguments % (top, top, ids)

    provider.script([Call("find", written)], "Done.")
    reply = (await ask(model, tools=tools)).message
    use = reply.content[0].tool_use
    assert use.input_json == arguments % ("$top", top, "ids[]")

    result = pb.Message(role=pb.ROLE_USER, content=[pb.Block(tool_result=pb.ToolResult(call_id=use.id))])
    await ask(model, text_message("Hi"), reply, result, tools=tools)
    assert written in provider.requests[-1].text.replace('\\"', '"')
    assert "$top" in use.input_json


@pytest.mark.parametrize("values", [['say "hi"'], ["two\nlines"], [{"a": 1}], list(map(str, range(1001)))])
async def test_an_enum_that_strict_mode_refuses_is_only_asked_for(provider, ask, values):
    provider.script("{}")
    schema = record(a={"type": ["string", "object"] if values == [{"a": 1}] else "string", "enum": values})
    await ask(provider.model("openai"), output_schema_json=json.dumps(schema))
    assert '"json_schema"' not in provider.requests[-1].text
