"""Where the store may post. Nothing here touches the network."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from urllib.parse import urlsplit

_URL_CHARS = 2000
# A NAT64 gateway forwards these to the IPv4 address in their last four bytes.
_NAT64 = IPv6Network("64:ff9b::/96")


def check_url(url: str, *, private: bool) -> None:
    """Raise ValueError unless the URL can be a webhook's. A host's name is judged when it is resolved."""
    if len(url) > _URL_CHARS or not (url.isascii() and url.isprintable()) or " " in url:
        raise ValueError(f"it must be at most {_URL_CHARS:,} printable ASCII characters, with no space")
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("it must start with http:// or https:// and a host")
    if "@" in parts.netloc:
        raise ValueError("it may not hold a user or a password; the signature shows who sent a message")
    try:
        ip_address(parts.hostname)
    except ValueError:
        return
    check_address(parts.hostname, private=private)


def check_address(text: str, *, private: bool) -> None:
    """Raise ValueError unless the address is public, or `private` also allows loopback and private ones."""
    address = _destination(ip_address(text))
    if address.is_link_local or address.is_multicast or address.is_unspecified:
        raise ValueError("no webhook may be at a link-local, multicast or unspecified address")
    local = isinstance(address, IPv6Address) and address.is_site_local
    if not private and (local or address.is_reserved or not address.is_global):
        raise ValueError("only the root token may add a webhook at an address that is not public")


def _destination(address: IPv4Address | IPv6Address) -> IPv4Address | IPv6Address:
    """The IPv4 address that an IPv6 address stands for, if it stands for one."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address
