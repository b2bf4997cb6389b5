"""A temporary folder for one command, which is removed even if the runner is killed."""

import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# Standard input is a pipe that only the runner holds, so it closes when the runner dies. The second try is
# for folders that were left read-only, and for a command that was still writing during the first.
_REMOVER = """\
read _
command -p rm -rf "$0" || { command -p chmod -R u+rwx "$0"; command -p rm -rf "$0"; }
"""


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Leaving the block waits until the folder is gone."""
    folder = os.path.realpath(tempfile.mkdtemp(prefix="noeta-shell-"))
    try:
        remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVER, folder],
            env={},
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError:
        os.rmdir(folder)
        raise
    with remover:
        yield Path(folder)
