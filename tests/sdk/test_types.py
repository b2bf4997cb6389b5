import dataclasses
import datetime
import functools
import itertools
import json
import sqlite3
import subprocess
import sys
from collections import deque
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Generic, NotRequired, TypedDict, TypeVar
from uuid import UUID

import annotated_types
import jsonschema_rs
import msgspec
import numpy as np
import pytest
from pydantic import BaseModel, BeforeValidator, Field, field_validator

from noeta_client import Outcome
from noeta_client.content import text_of
from noeta_server import Agent, ToolContext, tool, workflow
from noeta_server.models import ScriptedModel
from noeta_server.sdk import values
from noeta_server.sdk.tool import BadArguments, to_blocks

T = TypeVar("T")
Positive = Annotated[int, msgspec.Meta(gt=0)]
Small = Annotated[int, Field(le=5)]


class Refund(BaseModel):
    order_id: int = Field(alias="orderId")

    @field_validator("order_id")
    @classmethod
    def known(cls, value):
        if value == 13:
            raise ValueError("no such order")
        return value


@dataclasses.dataclass
class Address:
    city: str
    floor: int = 0


class Item(msgspec.Struct):
    count: Positive
    file: Path | None = None


class Claim(msgspec.Struct):
    refund: Refund


class Row(TypedDict):
    size: Small
    item: NotRequired[Item]


@dataclasses.dataclass
class Tree:
    weight: Positive
    size: int = Field(1, le=5)
    kids: list["Tree"] = dataclasses.field(default_factory=list)


@dataclasses.dataclass
class Box(Generic[T]):
    held: T
    count: Positive = 1


class Loose(TypedDict, total=False):
    day: datetime.date


def taking(hint):
    def act(value): ...

    act.__annotations__ = {"value": hint}
    return tool(act)


@pytest.mark.parametrize(
    ("hint", "given", "wanted", "bad"),
    [
        (Annotated[int, Field(gt=0, le=5000)], 5, 5, [999999, 0, "5", 5.5, True]),
        (Annotated[int, Field(gt=0)], 2**70 + 1, 2**70 + 1, [-(2**70)]),
        (Annotated[str, annotated_types.MaxLen(2)], "ab", "ab", ["abc"]),
        (list[Small | None], [None, 5], [None, 5], [[6]]),
        (Annotated[Positive, Field(le=5)], 5, 5, [0, 6]),
        (Refund, {"orderId": 7}, Refund(orderId=7), [{"orderId": 13}, {"order_id": 7}]),
        (Address, {"city": "Oslo"}, Address("Oslo"), [{"city": "Oslo", "flor": 2}, {"city": 1}]),
        (Item, {"count": 1, "file": "a"}, Item(1, Path("a")), [{"count": 0}, {"count": 1, "file": 2}]),
        (
            Row,
            {"size": 1, "item": {"count": 2}},
            {"size": 1, "item": Item(2)},
            [{}, {"size": 6}, {"size": 1, "x": 1}, {"size": 1, "item": {"count": 0}}],
        ),
        (Loose, {"day": "2020-01-02"}, {"day": datetime.date(2020, 1, 2)}, [{"day": "soon"}]),
        (dict[str, list[Address | None]], {"a": [None]}, {"a": [None]}, [{"a": [{"city": "b", "x": 1}]}]),
        (Annotated[Path, msgspec.Meta(description="Where")], "a", Path("a"), [1]),
        (dict[Path, int], {"a": 1}, {Path("a"): 1}, [{"a": "1"}]),
        (
            Annotated[datetime.date, BeforeValidator(str.strip)],
            " 2020-01-02",
            datetime.date(2020, 1, 2),
            ["x"],
        ),
        (Claim, {"refund": {"orderId": 7}}, Claim(Refund(orderId=7)), [{"refund": {"orderId": 13}}]),
        (Loose, {}, {}, [{"x": 1}]),
        (
            Tree,
            {"weight": 1, "kids": [{"weight": 2}]},
            Tree(1, 1, [Tree(2, 1)]),
            [{"weight": 1, "kids": [{"weight": 0}]}, {"weight": 1, "size": 6}],
        ),
        (Box[Small], {"held": 5}, Box(5), [{"held": 6}, {"held": 1, "count": 0}]),
        (
            tuple[Path, Decimal, UUID, bytes],
            ["a", "1.10", str(UUID(int=1)), "aGk="],
            (Path("a"), Decimal("1.10"), UUID(int=1), b"hi"),
            [["a", "x", "y", ""]],
        ),
    ],
)
def test_an_argument_arrives_as_its_type_or_is_refused(hint, given, wanted, bad):
    act = taking(hint)
    assert act.parse(json.dumps({"value": given})) == {"value": wanted}
    jsonschema_rs.validate({"value": given}, json.loads(act.spec.schema_json))
    for each in bad:
        with pytest.raises(BadArguments, match=r"\$\.value"):
            act.parse(json.dumps({"value": each}))


def test_a_dataclass_argument_holds_its_defaults():
    assert vars(taking(Address).parse('{"value": {"city": "a"}}')["value"]) == {"city": "a", "floor": 0}


def test_a_number_in_a_dataclass_keeps_every_digit():
    price, digits = dataclasses.make_dataclass("Price", [("amount", Decimal)]), "12345678901234567890.10"
    assert str(taking(price).parse(f'{{"value": {{"amount": {digits}}}}}')["value"].amount) == digits


def test_a_field_gives_a_parameter_its_default_alias_and_bounds():
    @tool(approval=lambda to: to == "a")
    def pay(
        to: str = Field(alias="payee", description="Who"),
        cents: int = Field(100, le=500),
        tags: list[str] = Field(default_factory=list),  # noqa: B008
        file: Path = Path("a"),
    ): ...

    schema = json.loads(pay.spec.schema_json)
    assert schema["required"] == ["payee"] and schema["properties"]["payee"]["description"] == "Who"
    assert schema["properties"]["cents"] == {"type": "integer", "default": 100, "maximum": 500}
    assert pay.parse('{"payee": "a"}') == {"to": "a", "cents": 100, "tags": [], "file": Path("a")}
    assert [bool(pay.approval_prompt(None, pay.parse(json.dumps({"payee": to})))) for to in "ab"] == [
        True,
        False,
    ]
    with pytest.raises(BadArguments, match="500"):
        pay.parse('{"payee": "a", "cents": 501}')


def test_two_classes_of_one_name_keep_their_own_schemas():
    other = type("Address", (BaseModel,), {"__annotations__": {"zip": int}})

    @tool
    def move(old: Address, new: other): ...

    schema = json.loads(move.spec.schema_json)
    jsonschema_rs.validate({"old": {"city": "a"}, "new": {"zip": 1}}, schema)


class FieldInStruct(msgspec.Struct):
    size: Small


class DefaultInStruct(msgspec.Struct):
    size: int = Field(1, le=5)


class MetaInModel(BaseModel):
    sizes: list[Positive]


@pytest.mark.parametrize(
    "hint",
    [
        FieldInStruct,
        DefaultInStruct,
        MetaInModel,
        Annotated[datetime.datetime, annotated_types.Timezone(...)],
    ],
)
def test_a_constraint_that_would_be_ignored_is_refused(hint):
    with pytest.raises(TypeError, match="would be ignored"):
        taking(hint)


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    cents (int): How\n        much.",
        "Parameters\n----------\ncents : int\n    How\n    much.",
        ":param cents: How\n    much.\n:type cents: int",
    ],
)
def test_each_docstring_style_describes_parameters(section):
    def pay(cents: int): ...

    pay.__doc__ = f"Pay.\n\nAt once.\n\n{section}"
    spec = tool(pay).spec
    assert spec.description == "Pay.\n\nAt once."
    assert json.loads(spec.schema_json)["properties"]["cents"]["description"] == "How much."


@dataclasses.dataclass
class Shop:
    name: str

    @tool(read_only=True)
    async def greet(self, ctx: ToolContext, who: str):
        return self.name, ctx, who

    def plain(self, who: str, shop: str = ""):
        return self.name, shop, who


async def test_methods_and_partials_are_tools():
    tools = [Shop("a").greet, Shop("b").greet, tool(Shop("c").plain)]
    tools.append(held := tool(functools.partial(Shop("d").plain, shop="ours")))
    got = [await each.run("ctx", each.parse('{"who": "x"}')) for each in tools]
    assert got == [("a", "ctx", "x"), ("b", "ctx", "x"), ("c", "", "x"), ("d", "ours", "x")]
    assert list(json.loads(tools[0].spec.schema_json)["properties"]) == ["who"]
    with pytest.raises(BadArguments, match="unknown field `shop`"):
        held.parse('{"who": "x", "shop": "theirs"}')


class Unprintable:
    def __str__(self):
        raise RuntimeError


def closed_cursor():
    cursor = (connection := sqlite3.connect(":memory:")).execute("select 1")
    connection.close()
    return cursor


def cyclic():
    (value := [1]).append(value)
    return value


async def counting():
    yield 1


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: [Refund(orderId=7)], '[{"orderId":7}]'),
        (lambda: {"mean": np.array([1, 2]).mean(), np.int64(1): np.eye(1)}, '{"mean":1.5,"1":[[1.0]]}'),
        (lambda: [np.float32("nan"), np.bool_(True), np.str_("a")], '["NaN",true,"a"]'),
        (lambda: [np.longdouble(1), np.datetime64("2020-01-02", "ns")], '"2020-01-02T00:00:00.000000000"]'),
        (lambda: Path("a/b"), "a/b"),
        (
            lambda: [{1}, range(2), deque([1]), {"a": 1}.keys(), {"a": 1}.values()],
            '[[1],[0,1],[1],["a"],[1]]',
        ),
        (lambda: (each for each in [Item(1, Path("a"))]), '[{"count":1,"file":"a"}]'),
        (lambda: counting(), "[1]"),
        (lambda: {(1, 2): 1j, None: datetime.date(2020, 1, 2)}, '{"[1,2]":"1j","null":"2020-01-02"}'),
        (lambda: Unprintable(), "<Unprintable>"),
        (cyclic, '[1,"..."]'),
        (closed_cursor, "closed database"),
        (lambda: itertools.count(), '[0,1,2,3,4,5,6,7,8,9,"[Only the first 10 items'),
    ],
)
async def test_any_result_reaches_the_model(make, text, monkeypatch):
    monkeypatch.setattr(values, "MOST_ITEMS", 10)
    assert text in text_of(to_blocks(await tool(make, name="act").run(None, {})))


async def flow(ctx): ...
async def unreadable(ctx, given: sqlite3.Connection): ...


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda: tool(read_only="yes")(flow), "read_only must be True or False"),
        (lambda: tool(timeout="5")(flow), "timeout must be a number"),
        (lambda: workflow(version=3)(flow), "version of workflow flow must be text"),
        (lambda: workflow("audit"), "options are keywords"),
        (lambda: workflow(unreadable), "input type of workflow unreadable"),
        (lambda: Agent("a", ScriptedModel([]), tools=[Shop.greet]), "that of an instance"),
        (lambda: Agent("a", ScriptedModel([]), output_type={"type": "object"}), "must be a type"),
        (lambda: Agent("a", ScriptedModel([]), output_type=Refund(orderId=1)), "output_type"),
        (lambda: Agent("a", ScriptedModel([]), output_type=sqlite3.Connection), "output_type"),
    ],
)
def test_a_definition_of_the_wrong_kind_is_refused(define, words):
    with pytest.raises(TypeError, match=words):
        define()


def test_an_outcome_gives_its_answer_as_a_type():
    answers = [("7", int), ("7", str | None), ('"a"', str | None), ("", int | None)]
    assert [Outcome("t", "done", text).output(kind) for text, kind in answers] == [7, "7", '"a"', None]
    with pytest.raises(ValueError, match="no answer: broken"):
        Outcome("t", "failed", error="broken").output(int | None)


USER_PROGRAM = """
from typing import assert_type
from pydantic import BaseModel
from noeta_client import Outcome
from noeta_server import Agent, WorkflowContext, tool, workflow

class Reply(BaseModel):
    cents: int

class Till:
    @tool
    def pay(self, cents: int) -> str:
        return ""

desk = Agent("desk", "openai:m", tools=[Till().pay], output_type=Reply)
plain = Agent("plain", "openai:m", subagents=[desk])

async def fetch() -> Reply:
    return Reply(cents=1)

@workflow(name="inner")
async def child(ctx: WorkflowContext, given: Reply) -> list[int]:
    return [given.cents]

@workflow
async def parent(ctx: WorkflowContext) -> None:
    assert_type(await ctx.step("a", fetch), Reply)
    assert_type(await ctx.step("b", Till().pay, 1), str)
    assert_type((await ctx.task(desk, "Go")).output, Reply)
    assert_type((await ctx.task(child, Reply(cents=1))).output, list[int])
    assert_type((await ctx.wave("w", [ctx.task(desk, "Go")]))[0].output, Reply)
    assert_type(Outcome("t", "done").output(Reply), Reply)
    await ctx.task(plain, {"any": "input"})
    await ctx.task(child, "wrong")  # type: ignore
"""


@pytest.mark.long
def test_a_type_checker_follows_steps_and_tasks(tmp_path):
    (program := tmp_path / "program.py").write_text(USER_PROGRAM)
    done = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", program],
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout
