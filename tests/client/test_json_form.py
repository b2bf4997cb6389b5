import json

import pytest
from google.protobuf.descriptor import FieldDescriptor as Types
from google.protobuf.message_factory import GetMessageClass
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from noeta_client import InvalidRequest, codec
from noeta_client import v1 as pb

EXACT = '{"id":9007199254740993,"n":3,"a":123456789012345678901234567890,"price":0.10000000000000000001}'
USER = '{"role":"user","content":[{"type":"text","text":"hi"}],"origin":"human"}'
RESULT = '{"type":"tool_result","call_id":"c","content":[]}'


def core(kind, data):
    return f'{{"type":"ExtensionRecorded","extension":"core","kind":"{kind}","data":{data}}}'


def test_the_example_line_round_trips_byte_for_byte():
    line = (
        b'{"seq":11,"at":1793871720.07,"event":{"type":"Waiting","on":"input",'
        b'"detail":{"answer":"It says hello world."}}}'
    )
    recorded = codec.decode(line, pb.Recorded)
    assert recorded.event.waiting.on == pb.WAIT_ON_INPUT
    assert codec.encode(pb.Recorded.FromString(recorded.SerializeToString())) == line


@pytest.mark.parametrize(
    "line",
    [
        '{"type":"TaskCreated","agent":"a"}',
        '{"type":"TaskCreated","agent":"a","config":{"max_turns":3,"unattended":false,"output_schema":{},'
        '"team":null},"parent_id":"","history_through":0}',
        f'{{"type":"InputTaken","items":[{{"seq":1,"at":2.5,"body":{{"kind":"message","message":{USER}}}}}],'
        '"through":1}',
        '{"type":"ModelCalled","model":"","request_hash":""}',
        '{"type":"ModelCalled","model":"m","request_hash":"h","attempt":2}',
        '{"type":"ModelReplied","response":{"message":{"role":"assistant","content":[{"type":"thinking",'
        '"signature":""},{"type":"text","text":""},{"type":"tool_use","id":"c","name":"t","input":{}}]},'
        '"stop_reason":"tool_use","usage":{"output":18446744073709551615},"model":"m"}}',
        f'{{"type":"ToolStarted","call":{{"type":"tool_use","id":"c","name":"t","input":{EXACT}}}}}',
        f'{{"type":"ToolFinished","result":{RESULT},"end_turn":""}}',
        '{"type":"ToolFinished","result":{"type":"tool_result","call_id":"c","content":[{"type":"image",'
        '"media_type":"image/png","data":"AP8="},{"type":"tool_reference","tool_name":"t"}],"is_error":true}}',
        '{"type":"Compacted","summary":"","through":0}',
        '{"type":"TaskEnded","status":"cancelled"}',
        f'{{"type":"ExtensionRecorded","extension":"todo","kind":"set","data":{EXACT},"message":{USER}}}',
        '{"type":"ExtensionRecorded","extension":"plugin","kind":"notice"}',
        core("continue", "{}"),
        core("notice", '{"text":"t","kind":"k","data":[0]}'),
        core("retry", '{"attempt":1,"delay":0.0,"error":""}'),
        core("prompts", '{"a":"1","texts":"2"}'),
        core("spawned", '{"children":[{"id":"t","call_id":"","background":false}]}'),
        core("erased", '{"seqs":[]}'),
    ],
)
def test_events_keep_their_form(line):
    event = codec.decode(line, pb.Event)
    assert codec.encode(event).decode() == line
    assert codec.to_builtins(event) == json.loads(line)


@pytest.mark.parametrize(
    "line",
    [
        f'{{"kind":"message","message":{USER},"when":"now"}}',
        '{"kind":"cancel","reason":""}',
        '{"kind":"answer","request_id":"c","decision":null,"always":false,"data":null}',
        '{"kind":"child_ended","child_id":"t","status":"done","answer":"","error":"","last_usage":{},'
        '"tool_calls":0,"output_tokens":0}',
        '{"kind":"timer","name":"t"}',
        f'{{"kind":"external","name":"n","data":{EXACT}}}',
    ],
)
def test_inbox_bodies_keep_their_form(line):
    assert codec.encode(codec.decode(line, pb.InboxBody)).decode() == line


def test_defaults_are_filled_in_and_left_out():
    assert codec.decode('{"model":"m","request_hash":"h"}', pb.ModelCalled).attempt == 1
    assert codec.decode(f'{{"message":{USER}}}', pb.Say).when == pb.WHEN_NEXT_TURN
    assert codec.to_builtins(pb.TaskCreated(agent="a", config={"extra_json": "{}"})) == {"agent": "a"}
    assert codec.to_builtins(pb.Waiting(on=pb.WAIT_ON_INPUT, detail_json="{ }")) == {"on": "input"}


def test_json_text_with_line_breaks_is_written_on_one_line():
    signal = pb.External(name="n", data_json='{\r\n "b": 1,\n "a": 2}')
    assert codec.encode(signal) == b'{"name":"n","data":{"b":1,"a":2}}'


def test_unknown_fields_a_bom_and_letter_case_make_no_difference():
    line = '\ufeff{"type":"TaskEnded","status":"DONE","later":{"x":1}}\r\n'.encode()
    assert codec.decode(line, pb.Event) == pb.Event(task_ended={"status": pb.TASK_STATUS_DONE})


def test_nul_is_kept_and_half_a_surrogate_pair_is_replaced():
    text = r"a\u0000 \ud83d \ude00 \ud83d\ude00 \\ud83d"
    expected = {"name": "a\0 \ufffd \ufffd 😀 \\ud83d", "data": ["a\0 \ufffd \ufffd 😀 \\ud83d"]}
    line = f'{{"name":"{text}","data":["{text}"]}}'
    assert codec.to_builtins(codec.decode(line, pb.External)) == expected
    assert codec.to_builtins(codec.from_builtins(json.loads(line), pb.External)) == expected


def nested(depth):
    return '{"kind":"external","name":"n","data":' + "[" * depth + "]" * depth + "}"


def test_json_may_nest_128_levels():
    assert codec.encode(codec.decode(nested(128), pb.InboxBody)).decode() == nested(128)


@pytest.mark.parametrize(
    ("line", "kind", "words"),
    [
        ('{"type":"Teleported"}', pb.Event, "unknown type 'Teleported'"),
        ('{"kind":"poke"}', pb.InboxBody, "unknown kind 'poke'"),
        (core("nap", "{}"), pb.Event, "unknown kind 'nap'"),
        (
            '{"content":[{"type":"text","text":""},{"type":"gif"}]}',
            pb.Message,
            "content[1]: unknown type 'gif'",
        ),
        ('{"type":"ToolStarted","call":{"type":"text"}}', pb.Event, "call: unknown type 'text'"),
        ('{"type":"Waiting","on":"godot"}', pb.Event, "on: unknown value 'godot'; use one of input"),
        ('{"type":"Waiting"}', pb.Event, "'on' is missing"),
        ('{"type":[]}', pb.Event, "'type' is missing, or is not a string"),
        ('{"max_turns":"3"}', pb.TaskConfig, "max_turns: expected an integer, not a string"),
        ('{"max_turns":true}', pb.TaskConfig, "not a boolean"),
        ('{"max_turns":1.5}', pb.TaskConfig, "not a fraction"),
        ('{"max_turns":-1}', pb.TaskConfig, "from 0 to 4294967295"),
        ('{"approval_timeout":[]}', pb.TaskConfig, "expected a number"),
        ('{"unattended":1}', pb.TaskConfig, "true or false"),
        ('{"data":"%%"}', pb.Image, "base64"),
        ('{"text":"a","say":{}}', pb.CreateRequest, "not both"),
        ("[]", pb.Event, "expected an object, not an array"),
        ('{"type":', pb.Event, "truncated"),
        (b"\xff", pb.Event, "utf-8"),
        pytest.param(nested(129), pb.InboxBody, "data: JSON is nested more than 128", id="deep"),
        pytest.param(nested(100_000), pb.InboxBody, "nested more than 128", id="deeper"),
        pytest.param(
            '{"type":"tool_result","call_id":"c","content":[' * 60 + "]}" * 60,
            pb.Block,
            "nested",
            id="blocks",
        ),
    ],
)
def test_bad_input_is_refused_with_its_place_and_cause(line, kind, words):
    with pytest.raises(InvalidRequest) as raised:
        codec.decode(line, kind)
    assert words in str(raised.value)


def test_an_event_from_a_newer_version_is_not_written_as_something_else():
    with pytest.raises(InvalidRequest, match="newer"):
        codec.encode(pb.Event.FromString(b"\xfa\x07\x00"))


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=3,
)
JSON_OBJECTS = st.dictionaries(st.text().map("_".__add__), JSON, min_size=1, max_size=2).map(
    lambda value: codec.from_builtins({"data": value}, pb.External).data_json
)
SCALARS = {
    Types.TYPE_STRING: st.text(max_size=5),
    Types.TYPE_BYTES: st.binary(max_size=5),
    Types.TYPE_BOOL: st.booleans(),
    # The form leaves out a zero of either sign.
    Types.TYPE_DOUBLE: st.floats(allow_nan=False).map(lambda number: number or 0.0),
    Types.TYPE_INT32: st.integers(-(2**31), 2**31 - 1),
    Types.TYPE_UINT32: st.integers(0, 2**32 - 1),
    Types.TYPE_UINT64: st.integers(0, 2**64 - 1),
}
TAGGED = {"Event", "Block", "InboxBody", "ExtensionRecorded", "CoreRecord", "WorkflowRecord"}
# The form has one spelling for a default, so these are drawn only in the spelling that it reads back.
AT_DEFAULT = {
    ("Say", "when"): lambda value: not value,
    ("PluginRecord", "extension"): lambda value: value in ("core", "workflow"),
}
EMPTY_IS_UNSET = {("TaskCreated", "config"), ("Compacted", "usage")}


def draw_value(draw, field, depth):
    if field.message_type:
        return draw_message(draw, field.message_type, depth + 1)
    if field.enum_type:
        values = st.sampled_from(sorted(field.enum_type.values_by_number))
    else:
        values = st.just("") | JSON_OBJECTS if field.name.endswith("_json") else SCALARS[field.type]
    excluded = AT_DEFAULT.get((field.containing_type.name, field.name))
    return draw(values.filter(lambda value: not excluded(value)) if excluded else values)


def draw_message(draw, descriptor, depth=0, case=None):
    kind = GetMessageClass(descriptor)
    chosen = {
        oneof.name: case or draw(st.sampled_from([field.name for field in oneof.fields]))
        for oneof in descriptor.oneofs
    }
    always = () if descriptor.name in TAGGED else codec.to_builtins(kind()) if is_plain(descriptor) else None
    fields = {}
    for field in descriptor.fields:
        oneof = field.containing_oneof
        if oneof and (len(oneof.fields) > 1 or descriptor.name in TAGGED):
            wanted = chosen[oneof.name] == field.name
        else:
            wanted = not field.has_presence or always is None or field.name in always or draw(st.booleans())
        if not wanted:
            continue
        if field.message_type and field.message_type.GetOptions().map_entry:
            fields[field.name] = draw(st.dictionaries(st.text(), st.text(), max_size=2))
        elif field.is_repeated:
            count = draw(st.integers(0, 2 if depth < 5 else 0))
            fields[field.name] = [draw_value(draw, field, depth) for _ in range(count)]
        else:
            value = draw_value(draw, field, depth)
            if (descriptor.name, field.name) not in EMPTY_IS_UNSET or value.ByteSize():
                fields[field.name] = value
    return kind(**fields)


def is_plain(descriptor):
    """An empty one of the others has no form, because it lacks a tagged part."""
    return descriptor.name not in ("Recorded", "InboxItem")


def assert_round_trips(message):
    line = codec.encode(message)
    assert codec.decode(line, type(message)) == message
    assert codec.from_builtins(codec.to_builtins(message), type(message)) == message
    assert json.loads(line) == codec.to_builtins(message)


def test_an_unset_value_in_a_list_of_enums_round_trips():
    assert_round_trips(pb.ListTasksRequest(statuses=[pb.TASK_STATUS_UNSPECIFIED, pb.TASK_STATUS_DONE]))


QUICK = settings(derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
CASES = [
    pytest.param(kind, field.name, id=f"{kind.__name__}.{field.name}")
    for kind in (pb.Event, pb.InboxBody, pb.CoreRecord, pb.Block)
    for field in kind.DESCRIPTOR.oneofs[0].fields
]


@pytest.mark.parametrize(("kind", "case"), CASES)
@settings(QUICK, max_examples=15)
@given(data=st.data())
def test_every_event_item_record_and_block_round_trips(kind, case, data):
    assert_round_trips(draw_message(data.draw, kind.DESCRIPTOR, case=case))


@settings(QUICK, max_examples=3)
@given(data=st.data())
@pytest.mark.parametrize("part", range(4))
def test_every_other_message_round_trips(part, data):
    kinds = [kind for kind in vars(pb).values() if isinstance(kind, type)]
    assert len(kinds) > 80
    for kind in kinds[part::4]:
        assert_round_trips(draw_message(data.draw, kind.DESCRIPTOR, depth=4))
