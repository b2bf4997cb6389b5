"""Adding up and showing what model calls cost."""

from noeta_client import v1 as pb

# Totals stop here, far past any real count, so that a provider's absurd figure cannot overflow a field.
_MOST_TOKENS = 2**53


def add_usage(total: pb.Usage, more: pb.Usage) -> None:
    for field, tokens in more.ListFields():
        setattr(total, field.name, min(getattr(total, field.name) + tokens, _MOST_TOKENS))


def input_tokens(usage: pb.Usage) -> int:
    return usage.uncached + usage.cache_read + usage.cache_write


def tokens_in(usage: pb.Usage) -> int:
    return input_tokens(usage) + usage.output


def dollars(usd: float) -> str:
    """Format an amount in dollars and cents, with up to four more decimal places if they are not zero."""
    text = f"${usd:,.6f}"
    return text[:-4] + text[-4:].rstrip("0")
