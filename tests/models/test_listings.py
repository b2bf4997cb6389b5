"""List prices and context windows, with no set-up."""

import subprocess
import sys

import pytest

from noeta_client import v1 as pb
from noeta_client.contract.usage import add_usage, list_cost
from noeta_server.models import AnthropicModel, OpenAIChatModel, resolve_model
from noeta_server.models.listings import find_listing

OWN = "http://127.0.0.1:8080/v1"


def priced(provider, id, url=OWN, cache_ttl=None, **tokens):
    response = pb.ModelResponse(usage=tokens, cache_ttl=cache_ttl)
    if listing := find_listing(provider, id, url):
        listing.add_cost(response)
    return response.usage


@pytest.mark.parametrize(
    ("call", "usd"),
    [
        ({"uncached": 100_000, "output": 1000, "reasoning": 400}, 0.315),
        ({"uncached": 300_000, "output": 1000}, 1.8225),
        ({"cache_read": 100_000}, 0.03),
        ({"cache_write": 100_000}, 0.375),
        ({"cache_write": 100_000, "cache_ttl": 3600}, 0.6),
    ],
)
def test_a_call_is_priced_by_its_length_and_its_use_of_the_cache(call, usd):
    assert list_cost(priced("anthropic", "claude-sonnet-4-5-20250929", **call)) == pytest.approx(usd)


def test_short_calls_do_not_add_up_to_a_long_one_and_an_unpriced_call_is_not_free():
    total = pb.Usage()
    for _ in range(3):
        add_usage(total, priced("anthropic", "claude-sonnet-4-5", uncached=100_000))
    assert list_cost(total) == pytest.approx(0.9)
    add_usage(total, pb.Usage(uncached=1))
    assert list_cost(total) is None


@pytest.mark.parametrize(
    ("provider", "id", "url", "usd"),
    [
        ("openai", "gpt-4o-2024-08-06", "https://api.openai.com/v1", 0.25),
        ("openai-chat", "gpt-4o", "https://api.openai.com/v1", 0.25),
        ("openai-chat", "anthropic/claude-sonnet-4.5", "https://openrouter.ai/api/v1", 0.3),
        ("bedrock", "us.anthropic.claude-sonnet-4-6", "", 0.33),
        ("vertex", "claude-sonnet-4-5@20250929", "", 0.3),
        ("azure", "gpt-4o", "", 0.25),
        ("openai-chat", "openrouter/auto", "https://openrouter.ai/api/v1", None),
        ("openai-chat", "gpt-4o", OWN, None),
        ("openai-chat", "deepseek-chat", OWN, None),
        ("openai", "gpt-oss-120b", OWN, None),
        ("anthropic", "claude-opus-99", "https://api.anthropic.com", None),
    ],
)
def test_the_price_is_that_of_whoever_serves_the_model(provider, id, url, usd):
    assert list_cost(priced(provider, id, url, uncached=100_000)) == usd


def test_a_window_is_the_given_one_then_the_listed_one_then_a_default():
    windows = {
        "anthropic:claude-sonnet-5-6": 1_000_000,
        "anthropic:claude-haiku-4-5-20251001": 200_000,
        "anthropic:claude-opus-99": 1_000_000,
        "openai:gpt-5": 272_000,
        "openai:gpt-4": 8192,
    }
    assert {name: resolve_model(name).context_window for name in windows} == windows
    assert OpenAIChatModel("gpt-4", base_url=OWN).context_window == 128_000
    assert AnthropicModel("claude-sonnet-5-6", context_window=9).context_window == 9
    assert AnthropicModel("claude-sonnet-5-6", context_window=None).context_window is None


@pytest.mark.long
def test_neither_the_store_nor_defining_an_agent_loads_the_data():
    code = (
        "import sys, noeta_server.rpc.server; from noeta_server import Agent;"
        "Agent('a', 'anthropic:claude-sonnet-5-6'); sys.exit('genai_prices' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
