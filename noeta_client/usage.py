"""Adding up and showing what model calls cost."""

from noeta_client import v1 as pb


def add_usage(total: pb.Usage, more: pb.Usage) -> None:
    for field, tokens in more.ListFields():
        setattr(total, field.name, getattr(total, field.name) + tokens)


def tokens_in(usage: pb.Usage) -> int:
    return usage.uncached + usage.cache_read + usage.cache_write + usage.output


def dollars(usd: float) -> str:
    """Cents, and as many of four more places as matter."""
    text = f"${usd:,.6f}"
    return text[:-4] + text[-4:].rstrip("0")
