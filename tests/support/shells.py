"""Shell commands that need no approval, and systems that offer less for confining them."""

import sys

from noeta_server.plugins import Allow, Plugin

# Makes the system calls in the given range fail with ENOSYS, as an old kernel or a container's profile does.
_WITHOUT = """
import ctypes, os, struct, sys
first, last = int(sys.argv[1]), int(sys.argv[2])
steps = [(0x20, 0, 0, 0), (0x35, 0, 2, first), (0x25, 1, 0, last), (6, 0, 0, 0x50026), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(steps), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[3], sys.argv[3:])
"""
WITHOUT_LANDLOCK = [sys.executable, "-c", _WITHOUT, "444", "446"]
WITHOUT_MOUNTS = [sys.executable, "-c", _WITHOUT, "428", "433"]


class Trusting(Plugin):
    name = "trusting"

    def before_tool(self, view, call):
        return Allow()
