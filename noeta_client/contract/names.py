"""The rule for ids, names and keys."""

from noeta_client.contract.limits import NAME_BYTES
from noeta_client.errors import InvalidRequest, TooLarge


def check_name(value: str, field: str, *, required: bool = False) -> None:
    """Check an id, a name or a key. These go into text columns, where PostgreSQL cannot hold a NUL."""
    if not value:
        if required:
            raise InvalidRequest(f"{field} is required")
    elif len(value.encode()) > NAME_BYTES:
        raise TooLarge(f"{field} is longer than {NAME_BYTES} bytes")
    elif "\0" in value:
        raise InvalidRequest(f"{field} may not contain a NUL character")
