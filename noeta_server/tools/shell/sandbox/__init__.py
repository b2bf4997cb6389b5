"""Confines shell commands on Linux, with no privilege and nothing to install.

Landlock decides which files a command can open, and keeps it from the memory and environment of other
processes. A seccomp filter closes the network. Where the system allows it, a private mount namespace adds
what Landlock cannot express: a closed folder inside an open one, and no change of modes elsewhere.
"""

from noeta_server.tools.shell.sandbox.launch import Launch, Sandbox
from noeta_server.tools.shell.sandbox.support import why_unavailable

__all__ = ["Launch", "Sandbox", "why_unavailable"]
