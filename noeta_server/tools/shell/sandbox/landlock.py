"""Builds Landlock rulesets; see landlock(7). A ruleset restricts nothing until the launcher applies it."""

import ctypes
import os
import stat
import struct
import sys
from collections.abc import Collection
from pathlib import Path

_CREATE_RULESET, _ADD_RULE = 444, 445
_ASK_VERSION, _PATH_BENEATH = 1, 1

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1 << 0, 1 << 1, 1 << 2, 1 << 3
_MAKE_CHAR, _MAKE_BLOCK = 1 << 6, 1 << 11
_TRUNCATE, _IOCTL_DEV, _RESOLVE_UNIX = 1 << 14, 1 << 15, 1 << 16
_FOR_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE | _IOCTL_DEV | _RESOLVE_UNIX
READ = _EXECUTE | _READ_FILE | _READ_DIR
WRITE = ~(_MAKE_CHAR | _MAKE_BLOCK)

# The versions of Landlock that first control each of these.
RENAMES, TRUNCATION, _DEVICES, _SCOPES, UNIX_SOCKETS = 2, 3, 5, 6, 9
# Rights are numbered in the order of their arrival, so each version knows the lowest so many bits.
_RIGHTS_KNOWN = {RENAMES: 14, TRUNCATION: 15, _DEVICES: 16, UNIX_SOCKETS: 17}
_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

_libc = ctypes.CDLL(None, use_errno=True)


def _syscall(*arguments: int | bytes | None) -> int:
    result: int = _libc.syscall(
        *(ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    )
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def version() -> int:
    """The version of the kernel's Landlock interface, or 0 if it has none."""
    try:
        return _syscall(_CREATE_RULESET, None, 0, _ASK_VERSION) if sys.platform == "linux" else 0
    except OSError:
        return 0


class Ruleset:
    """Denies every access to files that it is not told to allow. The caller closes `descriptor`."""

    def __init__(self) -> None:
        known = version()
        self._handled = (1 << max(bits for since, bits in _RIGHTS_KNOWN.items() if since <= known)) - 1
        scopes = _ABSTRACT_SOCKETS_AND_SIGNALS if known >= _SCOPES else 0
        attributes = struct.pack("=QQQ", self._handled, 0, scopes)
        self.descriptor = _syscall(_CREATE_RULESET, attributes, len(attributes), 0)

    def allow(self, path: Path, rights: int, without: Collection[Path] = ()) -> None:
        """Allow a resolved path and everything under it, apart from the paths in `without`.

        A rule always covers a whole tree. So a folder that leads to an excepted path can only be listed, and
        each of its other entries gets a rule of its own.
        """
        self._allow(str(path), rights, [str(each) for each in without])

    def _allow(self, path: str, rights: int, without: list[str]) -> None:
        if path in without:
            return
        prefix = os.path.join(path, "")
        inside = [each for each in without if each.startswith(prefix)]
        try:
            descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except OSError:
            return
        try:
            mode = os.fstat(descriptor).st_mode
            # A command may have put a link on the way, to get a rule for the place where the link leads.
            if stat.S_ISLNK(mode) or os.readlink(f"/proc/self/fd/{descriptor}") != path:
                return
            granted = rights & _FOR_FILES if not stat.S_ISDIR(mode) else _READ_DIR if inside else rights
            rule = struct.pack("=Qi", granted & self._handled, descriptor)
            _syscall(_ADD_RULE, self.descriptor, _PATH_BENEATH, rule, 0)
        finally:
            os.close(descriptor)
        if inside and stat.S_ISDIR(mode) and os.access(path, os.R_OK):
            for name in os.listdir(path):
                self._allow(prefix + name, rights, inside)
