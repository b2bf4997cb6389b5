"""Adding up and showing what model calls cost."""

from noeta_client import v1 as pb

# Totals stop here, far past any real count, so that a provider's absurd figure cannot overflow a field.
MOST_TOKENS = 2**53
MOST_NANO_USD = 2**63 - 1
# Costs are whole numbers, so that a total does not depend on the order in which it was added up.
NANO_USD = 10**9


def add_usage(total: pb.Usage, more: pb.Usage) -> None:
    for field, count in more.ListFields():
        most = MOST_NANO_USD if field.name == "list_nano_usd" else MOST_TOKENS
        setattr(total, field.name, min(getattr(total, field.name) + count, most))


def input_tokens(usage: pb.Usage) -> int:
    return usage.uncached + usage.cache_read + usage.cache_write


def tokens_in(usage: pb.Usage) -> int:
    return input_tokens(usage) + usage.output


def list_cost(usage: pb.Usage) -> float | None:
    """US dollars at the list prices that the calls recorded, or None if any call recorded none."""
    return usage.list_nano_usd / NANO_USD if usage.listed_tokens >= tokens_in(usage) else None


def dollars(usd: float) -> str:
    """Format an amount in dollars and cents, with up to four more decimal places if they are not zero."""
    text = f"${usd:,.6f}"
    return text[:-4] + text[-4:].rstrip("0")
