import json

import pytest

from noeta_client import InvalidRequest
from noeta_server.schemas import check_new_schema, problem_with, validator

DRAFT_4 = {"$schema": "http://json-schema.org/draft-04/schema#"}
DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
POSITIVE = {"minimum": 0, "exclusiveMinimum": True}


def problem(schema, value):
    return problem_with(json.dumps(value), json.dumps(schema))


# The empty lookahead moves a pattern to the backtracking engine, which must give the same answers.
@pytest.mark.parametrize("prefix", ["", "(?=)"])
@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^[\p{L}\p{N} ]+$", "Zoë 七 7", "a-b"),
        (r"^\d[\d]$", "33", "3٣"),
        (r"^\w+$", "a_1", "é"),
        (r"^a$", "a", "a\n"),
        (r"^[$.]\$$", ".$", "a$"),
        (r"^[\w-.]+$", "a-b.c", "a/b"),
        (r"^[^]$", "\n", "ab"),
        (r"^(?<twice>.)\k<twice>$", "xx", "xy"),
        (r"^\u{1F600}\cJ$", "😀\n", "u"),
        (r"^\p{L}{1,1000}$", "é" * 1000, "é" * 1001),
        (r"^(?!\.)(?=.*\d).{3,}$", "ab1", ".b1"),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_patterns_have_their_ecma_262_meaning(prefix, pattern, good, bad):
    schema = {"pattern": prefix + pattern}
    assert problem(schema, good) is None
    assert "does not match" in problem(schema, bad)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        (DRAFT_4 | POSITIVE, 1, 0),
        ({"properties": {"n": POSITIVE}}, {"n": 1}, {"n": 0}),
        ({"items": [{"const": 1}], "additionalItems": False}, [1], [1, 2]),
        ({"$schema": "https://example.com/own-dialect", "type": "string"}, "a", 1),
        (DRAFT_4 | {"type": "string", "format": "email"}, "no address", 1),
        ({"multipleOf": 0.01}, 19.99, 19.995),
        ({"maximum": 2**70}, 2**70, 2**70 + 1),
        ({"const": 2**53 + 1}, 2**53 + 1, 2**53),
        ({"patternProperties": {r"^\p{Lu}": {"type": "integer"}}}, {"É": 1, "é": ""}, {"É": ""}),
        ({"pattern": "^(a+)+$"}, "aaa", "a" * 10_000 + "!"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_schema_means_what_its_draft_says(schema, good, bad):
    assert problem(schema, good) is None
    assert problem(schema, bad).startswith("$")


def test_a_problem_names_the_place_and_the_rule():
    schema = {"items": {"anyOf": [{"type": "null"}, {"properties": {"id": {"maxLength": 3}}}]}}
    found = problem(schema, [None, {"id": "x" * 5000}])
    assert found.startswith("$[1].id: ") and found.endswith("longer than 3 characters")


def test_catastrophic_matches_share_one_limit_and_never_pass():
    schema = {"items": {"not": {"pattern": r"^(?=a)(a|aa)+\1$"}}}
    assert "takes too long" in problem(schema, ["a" * 200 + "!"] * 1000)
    assert problem(schema, ["b"]) is None


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"pattern": "("}, "not a regular expression"),
        ({"pattern": "((a{999}){999}){999}"}, "too many repeats"),
        ({"properties": {"a": {"type": "text"}}}, r"\$.properties.a.type"),
        ({"$ref": "#/$defs/absent"}, "absent"),
        ({"items": {"$ref": "#/$defs/0"}, "$defs": DOUBLING | {"40": {}}}, "over 100,000 subschemas"),
        ("{}", "must be an object"),
    ],
)
def test_a_bad_schema_is_refused_with_its_cause(schema, cause):
    with pytest.raises(ValueError, match=f"not a JSON Schema.*{cause}"):
        validator(json.dumps(schema))
    assert "not a JSON Schema" in problem(schema, 1)


def test_a_reference_never_reads_a_file(tmp_path):
    (path := tmp_path / "other.json").write_text("{}")
    with pytest.raises(ValueError, match="Retrieval is disabled"):
        validator(json.dumps({"$ref": path.as_uri()}))


def test_a_deep_mismatch_in_a_recursive_union_is_refused_without_trying_every_path():
    steps = [{"type": "object", "properties": {"op": {"const": op}, "arg": {"$ref": "#"}}} for op in "abc"]
    schema, good, bad = {"anyOf": [{"type": "integer"}, *steps]}, 1, "x"
    for _ in range(8):
        good, bad = {"op": "c", "arg": good}, {"op": "c", "arg": bad}
    assert problem(schema, good) is None
    assert problem(schema, bad) == "$: it does not match the schema"
    assert problem({"items": {"$ref": "#/$defs/n"}, "$defs": {"n": schema}}, [1] * 5000 + ["x"]).startswith(
        "$[5000]"
    )


@pytest.mark.parametrize("keyed", [False, True])
@pytest.mark.parametrize(
    ("pattern", "count"), [(r"^[\p{L}\p{N} ]{1,99}", 200), ("a", 501), ("a" * 20_001, 1)], ids=range(3)
)
async def test_the_store_refuses_patterns_that_are_slow_to_compile(client, pattern, count, keyed):
    patterns = [f"{pattern}{n}" for n in range(count)]
    parts = [{"patternProperties": {each: {}}} if keyed else {"pattern": each} for each in patterns]
    with pytest.raises(InvalidRequest, match="output_schema is over the limit"):
        await client.create("a", config={"output_schema": {"allOf": parts}})


def test_many_ordinary_patterns_are_within_the_limits():
    ordinary = [r"^[\p{L}\p{N} ]+$", r"^[a-z0-9-]{1,64}$", r"^\d{4}-\d{2}-\d{2}$"] * 30
    check_new_schema(json.dumps({"allOf": [{"pattern": each} for each in ordinary]}))
