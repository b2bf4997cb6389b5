"""Hides secrets in this process's command line, which any process can read, even a confined shell command."""

import re
from contextlib import suppress
from pathlib import Path

_SECRET = re.compile(rb"\0(?:--token[=\0]|--db[=\0](?!sqlite))([^\0]+)")
# The place of arg_start in /proc/self/stat, counted from the field after the program's name.
_ARG_START = 45


def hide_secret_arguments() -> None:
    """Overwrite them in the memory that Linux shows as the command line. `sys.argv` is a separate copy."""
    with suppress(OSError):
        for secret in _SECRET.finditer(Path("/proc/self/cmdline").read_bytes()):
            start = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_ARG_START])
            with open("/proc/self/mem", "r+b", buffering=0) as memory:
                memory.seek(start + secret.start(1))
                memory.write(b"*" * len(secret[1]))
