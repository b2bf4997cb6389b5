"""The codec refuses bad JSON with its own errors, and can write back whatever it accepts."""

import json
from collections.abc import Mapping, Sequence

from google.protobuf.message import Message
from hypothesis import given
from hypothesis import strategies as st

from noeta_client import InvalidRequest, TooLarge, codec
from noeta_client import v1 as pb
from tests.e2e.bad_input.mutations import RANDOMS, VALUES, garbled, mutated, sizes
from tests.support.histories import play

KINDS = [getattr(pb, name) for name in pb.__all__ if hasattr(getattr(pb, name), "FromString")]
MOVES = [["gated", "read"], "allow", "answer", "timer", "spawn", "signal", "cut", "steer", "fail", "stop"]
CONFIG = {"budget": {"usd": 0.5}, "output_schema": {"type": "object"}, "max_turns": 3, "team": [1]}


def content(message):
    """The fields that say something. The JSON form has one spelling for empty and for unset."""
    if not isinstance(message, Message):
        return repr(sorted(message.items()) if isinstance(message, Mapping) else message)
    fields = {
        field.name: [content(item) for item in value]
        if isinstance(value, Sequence) and field.message_type
        else content(value)
        for field, value in message.ListFields()
        if not (field.name.endswith("_json") and value in ("{}", "null"))
    }
    return {name: value for name, value in fields.items() if value}


def is_accepted(read, value, kind):
    try:
        message = read(value, kind)
    except (InvalidRequest, TooLarge) as error:
        assert kind.DESCRIPTOR.name.encode() in str(error).encode()
        return False
    text = codec.encode(kind.FromString(message.SerializeToString()))
    again = codec.decode(text, kind)
    assert content(again) == content(message), (value, text)
    assert codec.encode(again) == text
    return True


@sizes(40, 600)
def test_a_damaged_message_is_refused_or_round_trips(examples, archive):
    samples = [(json.loads(line), pb.ArchiveLine) for line in archive if not line.startswith(b'{"seq"')]
    samples += [(json.loads(line), pb.Recorded) for line in archive if line.startswith(b'{"seq"')]
    samples += [(json.loads(codec.encode(recorded)), pb.Recorded) for recorded in play(MOVES).log]
    samples += [({"agent": "a", "text": "Hi", "config": CONFIG}, pb.CreateRequest)] * 5
    seen = set()

    @examples
    @given(RANDOMS, VALUES)
    def check(random, arbitrary):
        for sample, kind in random.sample(samples, 10):
            value = mutated(random, sample, arbitrary)
            seen.add(is_accepted(codec.from_builtins, value, kind))
            seen.add(is_accepted(codec.decode, json.dumps(value), kind))
            seen.add(is_accepted(codec.decode, garbled(random, json.dumps(sample).encode()), kind))

    check()
    assert seen == {True, False}


@sizes(10, 150)
def test_any_value_in_any_field_is_refused_or_round_trips(examples):
    @examples
    @given(RANDOMS, VALUES, st.binary(max_size=20))
    def check(random, value, noise):
        for kind in KINDS:
            is_accepted(codec.decode, noise, kind)
            is_accepted(codec.from_builtins, value, kind)
            if names := list(kind.DESCRIPTOR.fields_by_name):
                fields = {random.choice(names).removesuffix("_json"): value}
                is_accepted(codec.from_builtins, fields, kind)
                is_accepted(codec.decode, json.dumps(fields), kind)

    check()
