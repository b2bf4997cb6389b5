"""The operator's prices, and what tokens cost at them.

A model that the operator has not priced costs what its calls recorded. Runners look list prices up, because
only they know the server and each call's size, so nothing stored depends on the version of that data.
"""

import json
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.usage import NANO_USD, list_cost, tokens_in

_Rate = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]
_PER = 1_000_000
_SHAPE = 'an object such as {"PROVIDER:ID": {"input": 3, "output": 15}}'


class Price(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """US dollars for a million tokens. Cached input costs what other input does, unless it has a rate."""

    input: _Rate
    output: _Rate
    cache_read: _Rate | None = None
    cache_write: _Rate | None = None


class Prices:
    def __init__(self, by_model: Mapping[str, Price]) -> None:
        self._by_model = {model.casefold(): price for model, price in by_model.items()}

    def __contains__(self, model: str) -> bool:
        return model.casefold() in self._by_model

    def cost(self, model: str, usage: pb.Usage) -> float | None:
        price = self._by_model.get(model.casefold())
        if price is None:
            return list_cost(usage)
        read = price.input if price.cache_read is None else price.cache_read
        write = price.input if price.cache_write is None else price.cache_write
        cached = usage.cache_read * read + usage.cache_write * write
        return (usage.uncached * price.input + cached + usage.output * price.output) / _PER

    def known_cost(self, model: str, usage: pb.Usage) -> tuple[float, int]:
        """What the tokens that have a price cost, and how many tokens have none."""
        if (usd := self.cost(model, usage)) is not None:
            return usd, 0
        return usage.list_nano_usd / NANO_USD, tokens_in(usage) - usage.listed_tokens


NO_PRICES = Prices({})


def read_prices(path: Path) -> Prices:
    """Raises OSError, or a ValueError that says what is wrong with the file."""
    text = path.read_text("utf-8-sig")
    if not text.strip():
        raise ValueError(f"the file is empty; it should hold {_SHAPE}, in US dollars for a million tokens")
    models = json.loads(text, object_pairs_hook=_folded)
    if not isinstance(models, dict):
        raise ValueError(f"expected {_SHAPE}")
    by_model = {}
    for model, rates in models.items():
        try:
            by_model[model] = msgspec.convert(rates, Price)
        except msgspec.ValidationError as error:
            raise ValueError(f"{model!r}: {error}") from None
    return Prices(by_model)


def _folded(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    folded = {}
    for key, value in pairs:
        if (name := key.strip().casefold()) in folded:
            raise ValueError(f"{key!r} is given twice")
        folded[name] = value
    return folded
