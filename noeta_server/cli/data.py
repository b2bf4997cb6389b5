"""`noeta delete`, `backup`, `export` and `import`."""

import codecs
import os
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated

from typer import Argument, Option

from noeta_client import SyncClient
from noeta_server.cli.exits import CommandError
from noeta_server.cli.options import Json, Store, TaskId, Token
from noeta_server.cli.terminal import acknowledge, note, write


def delete(task: TaskId, store: Store = None, token: Token = None) -> None:
    """Delete a task that has ended, and all of its descendants."""
    with SyncClient(store, token=token) as client:
        count = client.delete(task)
    if not count:
        raise CommandError(f"there is no task {task!r}; `noeta tasks` lists them")
    write(f"tasks deleted: {count:,}")


def backup(
    path: Annotated[Path, Argument(metavar="PATH", help="A new file for the copy.")],
    store: Store = None,
    token: Token = None,
) -> None:
    """Copy a SQLite store's database while it serves."""
    with SyncClient(store, token=token) as client:
        _save(client.backup(), path)


def export(
    tasks: Annotated[
        list[str] | None, Argument(metavar="[ID...]", help="Only the trees of these tasks.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A new file, in place of standard output.")
    ] = None,
    store: Store = None,
    token: Token = None,
) -> None:
    """Write whole trees, or everything, as JSON lines."""
    with SyncClient(store, token=token) as client:
        chunks = client.export(*tasks or ())
        if output:
            _save(chunks, output)
        elif sys.stdout.isatty():
            for text in codecs.iterdecode(chunks, "utf-8"):
                write(text, end="")
        else:
            sys.stdout.buffer.writelines(chunks)


def import_(
    file: Annotated[str, Argument(metavar="FILE", help="An export or a bare log; - for standard input.")],
    task: Annotated[
        str | None, Option("--id", metavar="ID", help="The id to give a bare log's task.")
    ] = None,
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Add the tasks of an export, or of a bare log. A bad line imports nothing."""
    with (
        SyncClient(store, token=token) as client,
        sys.stdin.buffer if file == "-" else open(file, "rb") as given,
    ):
        if given.seekable():
            done = client.import_file(given, task_id=task)
        else:
            # A resend must read it again.
            with TemporaryFile() as copy:
                shutil.copyfileobj(given, copy)
                copy.seek(0)
                done = client.import_file(copy, task_id=task)
    counts = f"tasks: {done.tasks:,}, events: {done.events:,}, schedules: {done.schedules:,}"
    named = f"{done.task_id}\n" if done.task_id else ""
    acknowledge(done, f"{named}{counts}, already there: {done.skipped:,}", json)


def _save(chunks: Iterable[bytes], path: Path) -> None:
    """The file appears whole or not at all, and only its owner can read it."""
    if path.exists():
        raise CommandError(f"{path} already exists; give a new file's name")
    if not path.parent.is_dir():
        raise CommandError(f"there is no folder {path.parent}; create it first")
    with TemporaryDirectory(prefix=f".{path.name}", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.touch(0o600)
        with partial.open("wb") as file:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.rename(path)
    note(f"wrote {path.stat().st_size:,} bytes to {path}")
