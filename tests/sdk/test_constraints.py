"""A constraint that cannot apply to its type is refused when the tool is defined."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any, Literal

import pytest
from pydantic import AfterValidator, BaseModel, Field

from noeta_server import tool


class Order(BaseModel):
    default: int = Field(1, max_length=3)


class Item(BaseModel):
    count: int


@dataclass
class Line:
    name: Annotated[str, Field(gt=0)]


def taking(hint):
    def act(value): ...

    act.__annotations__["value"] = hint
    return tool(act)


@pytest.mark.parametrize(
    ("hint", "fault"),
    [
        (Annotated[int, Field(max_length=3)], "`max_length` cannot apply to int"),
        (Annotated[int | None, Field(min_length=1, max_length=3)], "_length` cannot apply to int"),
        (Annotated[int | str, Field(max_length=3)], "`max_length` cannot apply to int"),
        (Annotated[list[int], Field(gt=0)], "`gt` cannot apply to list"),
        (Annotated[list[str], Field(pattern="a")], "`pattern` cannot apply to list"),
        (Annotated[Item, Field(min_length=1)], "`min_length` cannot apply to Item"),
        (Annotated[date, Field(gt=1)], "does not suit its type"),
        (list[Order], "`max_length` cannot apply to int"),
        (Line, "`gt` cannot apply to str"),
    ],
)
def test_it_is_refused_by_name(hint, fault):
    with pytest.raises(TypeError, match=f"`value`.*{fault}"):
        taking(hint)


@pytest.mark.parametrize(
    "hint",
    [
        Annotated[int | float, Field(gt=3)],
        Annotated[str | list[int] | None, Field(min_length=2)],
        Annotated[Literal["a", "bc"], Field(max_length=1)],
        Annotated[int, AfterValidator(str), Field(max_length=3)],
        Annotated[Any, Field(max_length=3)],
    ],
)
def test_one_that_can_apply_is_kept(hint):
    assert "value" in taking(hint).spec.schema_json
