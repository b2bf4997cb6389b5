"""Which files an app is made of, so that `noeta serve --reload` knows what to watch."""

import os
import site
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import getattr_static
from pathlib import Path
from typing import Any

_SUFFIXES = (".py", ".md", ".txt", ".prompt", ".j2", ".jinja", ".jinja2", ".yaml", ".yml")


@contextmanager
def noting_sources(found: list[str]) -> Iterator[None]:
    """Add the modules that the block imports and the prompt files that it reads, even if it raises."""
    read: set[str] = set()
    written: set[str] = set()
    modules_before, listening = set(sys.modules), True

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if listening and event == "open" and not isinstance(arguments[0], int):
            path, _, flags = arguments
            (written if flags & (os.O_WRONLY | os.O_RDWR) else read).add(os.path.abspath(os.fsdecode(path)))

    # An audit hook cannot be removed, so it is switched off instead.
    sys.addaudithook(hear)
    try:
        yield
    finally:
        listening = False
        # A module whose bytecode is cached is imported without opening its source.
        new = (module for name, module in sys.modules.copy().items() if name not in modules_before)
        read.update(
            path for module in new if isinstance(path := getattr_static(module, "__file__", None), str)
        )
        libraries = (os.path.dirname(os.__file__), *site.getsitepackages(), site.getusersitepackages())
        # A file that the app writes as it loads would set off one reload after another.
        for path in sorted(read - written):
            if path.endswith(_SUFFIXES) and not any(map(Path(path).is_relative_to, libraries)):
                found.append(os.path.realpath(path))
