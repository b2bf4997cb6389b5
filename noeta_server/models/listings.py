"""A model's list price and context window, from the data that ships in the genai-prices package.

The package is imported on first use, and is never asked to fetch newer data.
"""

import asyncio
import functools
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from noeta_client import v1 as pb
from noeta_client.contract.usage import MOST_NANO_USD, NANO_USD, input_tokens, tokens_in

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo, Provider

# The package's names for the clouds, whose prices apply whatever the address.
_CLOUDS = {"bedrock": "aws", "vertex": "google", "azure": "azure"}
# Users run their own servers on Modal, so an address there says nothing about the price.
_RENTED_MACHINES = "modal"
# The package gives the whole window of GPT-5 and its successors, of which this much is kept for output.
_GPT_OUTPUT = 128_000
_GPT_SPLIT_FROM = 400_000
_HOUR_S = 3600


@dataclass(frozen=True)
class Listing:
    """What one seller publishes about one model."""

    _model: "ModelInfo"

    @property
    def window(self) -> int | None:
        """The most tokens of input."""
        window = self._model.context_window
        if window and window >= _GPT_SPLIT_FROM and re.search(r"\bgpt-[5-9]", self._model.id):
            return window - _GPT_OUTPUT
        return window

    @functools.cached_property
    def has_price(self) -> bool:
        # An entry with no rates may be a router, whose price depends on the model that it picks.
        rates = self._model.get_prices(datetime.now(UTC))
        return rates.input_mtok is not None or self._model.id.endswith(":free")

    def add_cost(self, response: pb.ModelResponse) -> None:
        """Record in the reply's usage what it costs now. Rates depend on the time and the prompt's length."""
        from genai_prices import Usage

        if not self.has_price:
            return
        usage = response.usage
        counts = Usage(
            input_tokens=input_tokens(usage),
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
            cache_write_1h_tokens=usage.cache_write if response.cache_ttl >= _HOUR_S else 0,
            output_tokens=usage.output,
            output_reasoning_tokens=min(usage.reasoning, usage.output),
        )
        try:
            usd = self._model.get_prices(datetime.now(UTC)).calc_price(counts)["total_price"]
        except ValueError:
            # The reply is already paid for, so it is kept, and shown as having no price.
            return
        usage.list_nano_usd = min(round(usd * NANO_USD), MOST_NANO_USD)
        usage.listed_tokens = min(tokens_in(usage), 2**64 - 1)


async def load_listings() -> None:
    """Import the package in a thread, so that `find_listing` does not hold up the event loop."""
    if not _sellers.cache_info().currsize:
        await asyncio.to_thread(_sellers)


@functools.lru_cache(maxsize=1024)
def find_listing(provider: str, id: str, url: str) -> Listing | None:
    """The listing of a model that the adapter for `provider` calls at `url`, if its seller is known."""
    sellers = _sellers()
    seller = sellers.get(_seller_of(provider, id, url))
    model = seller.find_model(id, all_providers=list(sellers.values())) if seller else None
    return Listing(model) if model else None


def _seller_of(provider: str, id: str, url: str) -> str:
    if provider in _CLOUDS:
        return _CLOUDS[provider]
    for name, seller in _sellers().items():
        if name != _RENTED_MACHINES and re.match(seller.api_pattern, url, re.IGNORECASE):
            return name
    # A closed model at an unknown address is reached through a proxy, and its vendor still bills for it.
    # Anyone can host an open one, and a Chat Completions server often borrows a well-known model's name.
    return provider if provider in ("anthropic", "openai") and "gpt-oss" not in id.lower() else ""


@functools.cache
def _sellers() -> dict[str, "Provider"]:
    # This is the bundled data, even if the app has the package fetch newer prices for its own use.
    from genai_prices.data import providers

    return {each.id: each for each in providers}
