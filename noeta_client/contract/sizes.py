"""Keeping messages within the limits: refusing what is too large, and cutting what travels in pieces."""

from collections.abc import Iterator

from noeta_client.contract.limits import CHUNK_BYTES, ITEM_BYTES, MIB
from noeta_client.errors import TooLarge

_SEND_LESS = "split it, or put the content in a file that a tool can read"


def check_bytes(size: int, what: str, advice: str = _SEND_LESS, limit: int = ITEM_BYTES) -> None:
    if size > limit:
        raise TooLarge(f"{what} is {size:,} bytes and the limit is {limit // MIB} MiB; {advice}")


def chunks(data: bytes) -> Iterator[bytes]:
    """Split the data into chunks. There is at least one, so that an empty upload is still a message."""
    return (data[start : start + CHUNK_BYTES] for start in range(0, len(data) or 1, CHUNK_BYTES))
