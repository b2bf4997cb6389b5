"""Builds the seccomp filter that limits which families of socket a command can create; see seccomp(2).

Landlock's own network rules name TCP and UDP ports, so they would leave every other protocol open.
"""

import errno
import platform
import socket
import struct

# For each processor, the kernel's AUDIT_ARCH value and the number of the `socket` system call.
PROCESSORS = {"x86_64": (0xC000003E, 41), "aarch64": (0xC00000B7, 198)}
_IO_URING_SETUP = 425
_X32_CALLS = 0x40000000

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_CALL, _ARCHITECTURE, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _REFUSE = 0x7FFF0000, 0x00050000 | errno.EACCES


def socket_filter(*, unix: bool, network: bool) -> bytes:
    """A BPF program that allows only the chosen kinds of socket, or nothing if both are allowed."""
    if unix and network:
        return b""
    architecture, socket_call = PROCESSORS[platform.machine()]
    return b"".join(
        [
            # The 32-bit interfaces number their calls differently, and io_uring can create sockets itself.
            _step(_LOAD, _ARCHITECTURE),
            _step(_IF_EQUAL, architecture, skip_if_true=1),
            _step(_RETURN, _REFUSE),
            _step(_LOAD, _CALL),
            _step(_IF_AT_LEAST, _X32_CALLS, skip_if_false=1),
            _step(_RETURN, _REFUSE),
            _step(_IF_EQUAL, _IO_URING_SETUP, skip_if_false=1),
            _step(_RETURN, _REFUSE),
            _step(_IF_EQUAL, socket_call, skip_if_true=1),
            _step(_RETURN, _ALLOW),
            _step(_LOAD, _FIRST_ARGUMENT),
            _step(_IF_EQUAL, socket.AF_UNIX, skip_if_false=1),
            _step(_RETURN, _ALLOW if unix else _REFUSE),
            _step(_RETURN, _ALLOW if network else _REFUSE),
        ]
    )


def _step(code: int, value: int, skip_if_true: int = 0, skip_if_false: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if_true, skip_if_false, value)
