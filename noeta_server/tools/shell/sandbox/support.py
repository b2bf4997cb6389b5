"""What this system offers for confining a command, and how to start the launcher on it."""

import functools
import marshal
import os
import platform
import subprocess
import sys
import tempfile
from pathlib import Path

from noeta_server.tools.shell.sandbox import landlock, seccomp

# The launcher starts unconfined, and Noeta or its virtual environment may lie in the workspace. Both are
# therefore looked up once, before any command could have changed them.
_PYTHON = os.path.realpath(getattr(sys, "_base_executable", sys.executable))
_SCRIPT = Path(__file__).with_name("launcher.py").read_text()
LAUNCHER = (_PYTHON, "-I", "-S", "-c", "import os; exec(os.environ['SCRIPT'])")

# The trees that stay writable, the mounts of one path on another, and the paths to cover.
Mounts = tuple[list[bytes], list[tuple[bytes, bytes]], list[bytes]]


def launcher_variables(
    mounts: Mounts | None, limits: tuple[int, bytes] | None, variables: dict[str, str]
) -> dict[str, str]:
    """The environment that tells LAUNCHER what to do. `limits` holds a ruleset and a seccomp filter.

    The command's own variables travel inside the plan, because one such as LD_LIBRARY_PATH could make the
    launcher load code from the workspace.
    """
    encoded = {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
    own = {"SCRIPT": _SCRIPT, "PLAN": marshal.dumps((mounts, limits, encoded)).hex()}
    # Some builds of Python find their own library only by this variable.
    return own | ({"LD_LIBRARY_PATH": f"{sys.base_prefix}/lib"} if "LD_LIBRARY_PATH" in os.environ else {})


@functools.cache
def can_mount() -> bool:
    """Whether a command can have mounts of its own. Most containers and some distributions refuse that."""
    with tempfile.TemporaryDirectory(prefix="noeta-") as name:
        folder = os.fsencode(name)
        trial = launcher_variables(([folder], [(folder, folder)], [folder]), None, {})
        return subprocess.run(LAUNCHER, env=trial, cwd="/", capture_output=True).returncode == 0


def why_unavailable() -> str:
    """Why commands cannot be confined on this system, or "" if they can."""
    version = landlock.version()
    # Read-only mounts make up for a Landlock that cannot stop a file from being truncated.
    if version < landlock.RENAMES or (version < landlock.TRUNCATION and not can_mount()):
        return "this system cannot confine commands (that needs Linux 6.2 or later, with Landlock enabled)"
    if platform.machine() not in seccomp.PROCESSORS:
        return f"commands cannot be confined on {platform.machine()} processors"
    return ""
