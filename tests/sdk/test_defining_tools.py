from __future__ import annotations

import dataclasses
import enum
import json
import socket
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import pytest

from noeta_client import v1 as pb
from noeta_server.sdk.tool import BadArguments, to_blocks, tool

if TYPE_CHECKING:
    from decimal import Decimal

    from noeta_server import ToolContext


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


@dataclasses.dataclass
class Address:
    city: str


class Item(msgspec.Struct):
    sku: str
    count: Annotated[int, msgspec.Meta(ge=1)] = 1


@tool(approval=True, timeout=5)
async def ship(ctx: ToolContext, items: list[Item], to: Address, speed: Speed = Speed.SLOW) -> Decimal:
    """Send a parcel.

    Args:
        items (list): What goes in it,
            one entry a product.
        speed: How soon: slow is free.

    Returns:
        The price.
    """
    return ctx, items, to, speed


def test_the_model_sees_the_signature_and_docstring():
    schema = json.loads(ship.spec.schema_json)
    assert ship.spec.description == "Send a parcel.\n\nReturns:\n    The price."
    assert (schema["type"], schema["required"]) == ("object", ["items", "to"])
    assert schema["properties"]["items"]["description"] == "What goes in it, one entry a product."
    assert schema["properties"]["speed"] == {
        "description": "How soon: slow is free.",
        "$ref": "#/$defs/Speed",
        "default": "slow",
    }
    assert set(schema["$defs"]) == {"Item", "Address", "Speed"}
    assert (ship.approval, ship.retry_safe, ship.read_only, ship.timeout) == (True, False, False, 5)


async def test_arguments_arrive_as_their_types_after_the_context():
    arguments = ship.parse('{"items": [{"sku": "a"}], "to": {"city": "Oslo"}}')
    assert await ship.run("context", arguments) == ("context", [Item("a")], Address("Oslo"), Speed.SLOW)


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ("", "missing required field `items`"),
        ('{"items": [], "to": {"city": "x"}, "ctx": 1}', "unknown field `ctx`"),
        ('{"items": [{"sku": "a", "count": 0}]}', r"items\[0\].count"),
        ('{"items": [], "speed": "warp"}', "warp"),
        ('{"items": [', "truncated"),
        ("[]", "Expected `object`"),
    ],
)
def test_bad_arguments_name_their_fault(given, fault):
    with pytest.raises(BadArguments, match=fault):
        ship.parse(given)


def test_a_tool_is_still_its_function():
    @tool(name="plus")
    def add(a: int, b: Literal[1, 2] = 1):
        """Add."""
        return a + b

    assert (add(2, b=2), add.name, add.__name__, add.__doc__) == (4, "plus", "add", "Add.")


async def test_calls_do_not_share_a_mutable_default():
    @tool
    def grow(tags: list[str] = ["a"]):  # noqa: B006
        tags.append("b")
        return tags

    assert [await grow.run(None, grow.parse("{}")) for _ in range(2)] == [["a", "b"]] * 2


def star(*names: str): ...
def stars(**names: str): ...
def positional(a: int, /): ...
def late_context(a: int, ctx: ToolContext): ...
def unknown_type(price: Decimal): ...
def not_json(peer: socket.socket): ...
def generator():
    yield


@pytest.mark.parametrize(
    ("function", "fault"),
    [
        (star, "variadic positional"),
        (stars, "variadic keyword"),
        (positional, "positional-only"),
        (late_context, "must be the first"),
        (unknown_type, "`price`.*Decimal"),
        (not_json, "`peer` has no JSON form"),
        (generator, "yields"),
    ],
)
def test_a_function_that_no_model_could_call_is_refused_by_name(function, fault):
    with pytest.raises(TypeError, match=f"{function.__name__} cannot be a tool: .*{fault}"):
        tool(function)


@pytest.mark.parametrize("name", [None, "", "two words", "größe", "x" * 65, "a\n"])
def test_a_name_that_providers_forbid_is_refused(name):
    with pytest.raises(ValueError, match="cannot name a tool"):
        tool(name=name)(lambda: None)


def test_misplaced_options_are_refused():
    with pytest.raises(TypeError, match="options are keywords"):
        tool("look_up")
    with pytest.raises(TypeError, match="aproval"):
        tool(name="a", aproval=True)(lambda: None)
    with pytest.raises(ValueError, match="timeout"):
        tool(name="a", timeout=0)(lambda: None)


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        ("half \ud83d", ["half \ufffd"]),
        (None, []),
        ([], ["[]"]),
        (pb.Block(text="a"), ["a"]),
        ([pb.Block(text="a"), pb.Block(text="b")], ["a", "b"]),
        ({"to": Address("Å"), "id": 2**53 + 1}, ['{"to":{"city":"Å"},"id":9007199254740993}']),
    ],
)
def test_results_become_content(value, texts):
    assert [block.text for block in to_blocks(value)] == texts
