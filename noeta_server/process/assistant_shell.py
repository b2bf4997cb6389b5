"""Whether the built-in assistant has a shell. Commands ask this without loading the assistant itself."""

import os

from noeta_server.tools.shell.sandbox import why_unavailable


def is_confined() -> bool:
    return os.environ.get("NOETA_CONFINE_SHELL", "").strip().lower() not in ("0", "false")


def why_no_shell() -> str:
    """One line for the person, or "" if the assistant has its shell."""
    if is_confined() and (reason := why_unavailable()):
        return f"the assistant has no shell: {reason}; set NOETA_CONFINE_SHELL=0 to run them unconfined"
    return ""
