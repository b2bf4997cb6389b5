"""How many connections a port may have, and how to close one that gRPC owns."""

import os
import resource
import socket
import stat
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address
from urllib.parse import unquote

_MOST_CONNECTIONS = 20_000


def connection_limit() -> int:
    """Each of a store's two ports gets two fifths of the open files, which leaves some for its database."""
    files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return _MOST_CONNECTIONS if files == resource.RLIM_INFINITY else min(_MOST_CONNECTIONS, files * 2 // 5)


def disconnect(peer: str) -> None:
    """Shut down the TCP connection with a peer, named as gRPC names it: "ipv4:127.0.0.1:50000".

    gRPC keeps a message until its peer reads it or goes, even if the call is aborted, and its asyncio server
    can neither cancel a call nor close a connection. So the socket is found among this process's files.
    """
    kind, _, address = unquote(peer).partition(":")
    if kind not in ("ipv4", "ipv6"):
        return
    host, _, port = address.rpartition(":")
    wanted = _ip(host), int(port)
    for descriptor in map(int, os.listdir("/dev/fd")):
        # A file may have been closed since it was listed, and a listening socket has no peer.
        with suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode) and _shut_down_if_from(descriptor, wanted):
                return


def _shut_down_if_from(descriptor: int, wanted: tuple[IPv4Address | IPv6Address, int]) -> bool:
    connection = socket.socket(fileno=descriptor)
    try:
        if connection.family not in (socket.AF_INET, socket.AF_INET6):
            return False
        host, port, *_ = connection.getpeername()
        if (_ip(host), port) != wanted:
            return False
        connection.shutdown(socket.SHUT_RDWR)
        return True
    finally:
        # The descriptor still belongs to its owner, which closes it.
        connection.detach()


def _ip(host: str) -> IPv4Address | IPv6Address:
    address = ip_address(host.strip("[]").partition("%")[0])
    return getattr(address, "ipv4_mapped", None) or address
