"""Keeps the secrets among a command's arguments out of `ps`, which even a confined shell command can run."""

import os
import sys

from noeta_server.telemetry.logs import without_passwords


def hide_secret_arguments() -> None:
    arguments = sys.orig_argv
    shown = [_masked(word, before) for before, word in zip(["", *arguments], arguments, strict=False)]
    if shown != arguments:
        # Without this, the library also overwrites the memory that holds the process's environment.
        os.environ.setdefault("SPT_NOENV", "1")
        from setproctitle import setproctitle

        setproctitle(" ".join(shown))


def _masked(word: str, before: str) -> str:
    if before == "--token":
        return "***"
    return "--token=***" if word.startswith("--token=") else without_passwords(word)
