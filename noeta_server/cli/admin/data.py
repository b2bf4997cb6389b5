"""`noeta delete`, `backup`, `export` and `import`."""

import codecs
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Annotated

from typer import Argument, Option

from noeta_client import SyncClient
from noeta_client import v1 as pb
from noeta_server.cli.common.clients import open_client
from noeta_server.cli.common.exits import CommandError
from noeta_server.cli.common.ids import resolve
from noeta_server.cli.common.option_groups import with_options
from noeta_server.cli.common.options import Json, Store, Token
from noeta_server.cli.filters import BulkOptions, TaskOrFilter
from noeta_server.cli.output.progress import Progress, size
from noeta_server.cli.output.terminal import acknowledge, note, write, write_json


@with_options(BulkOptions)
def delete(
    many: BulkOptions, task: TaskOrFilter = None, json: Json = False, store: Store = None, token: Token = None
) -> None:
    """Delete a task that has ended with its descendants, or every such task that passes a filter."""
    many.check(task)
    with open_client(store, token) as client:
        if task is None:
            many.run(client.delete_many, "delete", "deleted", json)
            return
        task = resolve(client, task)
        count = client.delete(task)
    if not count:
        raise CommandError(f"there is no task {task!r}; `noeta tasks` lists them")
    acknowledge({"task_id": task, "tasks": count}, f"tasks deleted: {count:,}", json)


def backup(
    path: Annotated[Path, Argument(metavar="PATH", help="A new file for the copy.")],
    json: Json = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Copy a SQLite store's database while it serves."""
    with open_client(store, token) as client:
        _save(_counted(client.backup(), "backing up"), path, json)


def export(
    tasks: Annotated[
        list[str] | None, Argument(metavar="[ID...]", help="Only the trees of these tasks.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A new file, in place of standard output.")
    ] = None,
    json: Annotated[bool, Option("--json", help="With --output, print the file's path and size.")] = False,
    store: Store = None,
    token: Token = None,
) -> None:
    """Write whole trees, or everything, as JSON lines."""
    with open_client(store, token) as client:
        chunks = client.export(*(resolve(client, task) for task in tasks or ()))
        if output:
            _save(_counted(chunks, "exporting"), output, json)
        elif sys.stdout.isatty():
            for text in codecs.iterdecode(chunks, "utf-8"):
                write(text, end="")
        else:
            with _counted(chunks, "exporting") as counted:
                sys.stdout.buffer.writelines(counted)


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
        open_client(store, token) as client,
        sys.stdin.buffer if file == "-" else open(file, "rb") as given,
    ):
        if given.seekable():
            done = _upload(client, given, task)
        else:
            # The input is copied to a file, because the client reads it again if it has to resend.
            with TemporaryFile() as copy:
                shutil.copyfileobj(given, copy)
                copy.seek(0)
                done = _upload(client, copy, task)
    counts = f"tasks: {done.tasks:,}, events: {done.events:,}, schedules: {done.schedules:,}"
    named = f"{done.task_id}\n" if done.task_id else ""
    acknowledge(done, f"{named}{counts}, already there: {done.skipped:,}", json)


def _upload(client: SyncClient, file: IO[bytes], task: str | None) -> pb.ImportResponse:
    total = os.fstat(file.fileno()).st_size
    with Progress(lambda: f"importing: sent {size(file.tell())} of {size(total)}"):
        return client.import_file(file, task_id=task)


@contextmanager
def _counted(chunks: Iterable[bytes], doing: str) -> Iterator[Iterator[bytes]]:
    received = 0

    def count(chunk: bytes) -> bytes:
        nonlocal received
        received += len(chunk)
        return chunk

    with Progress(lambda: f"{doing}: {size(received)}"):
        yield map(count, chunks)


def _save(download: AbstractContextManager[Iterable[bytes]], path: Path, as_json: bool) -> None:
    """Save the chunks so that the file appears whole or not at all, and only its owner can read it."""
    if path.exists():
        raise CommandError(f"{path} already exists; give a new file's name")
    if not path.parent.is_dir():
        raise CommandError(f"there is no folder {path.parent}; create it first")
    with TemporaryDirectory(prefix=f".{path.name}", dir=path.parent) as folder:
        partial = Path(folder, path.name)
        partial.touch(0o600)
        with partial.open("wb") as file, download as chunks:
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        partial.rename(path)
    written = path.stat().st_size
    if as_json:
        write_json({"path": str(path), "bytes": written})
    else:
        note(f"wrote {size(written)} to {path}")
