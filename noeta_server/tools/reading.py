"""The built-in tools that read and search files, in bounded memory and with bounded output."""

import io
import itertools
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TextIO

import msgspec
import pathspec
import regex

from noeta_client.contract.limits import PAGE_CHARS
from noeta_client.contract.text import clip
from noeta_server.sdk.tool import FunctionTool, ToolError
from noeta_server.tools.workspace import Workspace, explained, open_resolved

if TYPE_CHECKING:
    from noeta_server.sdk.context import ToolContext

Count = Annotated[int, msgspec.Meta(ge=1, le=2**53)]

LINE_CHARS = 2000
MATCH_CHARS = 300
SEARCH_SECONDS = 20.0
_PIECE_CHARS = 1 << 20


class _Look(FunctionTool[..., str]):
    """A tool that shows what is at `path`, and asks a person first if that usually holds keys."""

    def __init__(self, function: Callable[..., str]) -> None:
        super().__init__(function, read_only=True)

    def approval_prompt(self, ctx: "ToolContext", arguments: dict[str, Any]) -> str:
        path, workspace = arguments["path"], Workspace(ctx)
        try:
            if workspace.names_keys(path):
                name = workspace.show(workspace.resolve(path))
                return f"Allow {self.name} to show {name!r} to the model? Such files usually hold keys."
        except (ToolError, OSError):
            # The call itself will fail in the same way, and tell the model why.
            pass
        return super().approval_prompt(ctx, arguments)


@_Look
def read(ctx: "ToolContext", path: str, offset: Count = 1, limit: Count = 1000) -> str:
    """Read a text file, with line numbers, or list a folder.

    Args:
        path: Relative to the working folder; "." lists that folder.
        offset: The first line to show, counting from 1.
        limit: The most lines to show.
    """
    real = Workspace(ctx).resolve(path)
    with explained("read", path):
        if real.is_dir():
            shown, more = _page(_names(real)[offset - 1 :], limit)
        else:
            with _open_text(real, path) as file:
                lines = itertools.islice(enumerate(_lines(file), 1), offset - 1, None)
                shown, more = _page((f"{number}\t{line}" for number, line in lines), limit)
    if more:
        shown.append(f"[There is more: read again with offset={offset + len(shown)}.]")
    return "\n".join(shown) or f"[{path} {'is empty' if offset == 1 else f'ends before line {offset}'}.]"


@_Look
def search(
    ctx: "ToolContext",
    pattern: str = "",
    path: str = ".",
    glob: str = "*",
    ignore_case: bool = False,
    limit: Count = 100,
) -> str:
    """Find lines in text files, shown as file:line:text. With no pattern, find files by name.

    Links, hidden files and folders, node_modules and __pycache__ are searched only when `path` names them.

    Args:
        pattern: A regular expression, in Python's syntax.
        path: The file or folder to search.
        glob: Only these files under `path`, written as in .gitignore, such as "*.py" or "docs/**/*.md".
        limit: The most results to show.
    """
    workspace = Workspace(ctx)
    top = workspace.resolve(path)
    results = _Search(workspace, pattern, ignore_case)
    with explained("read", path):
        found = results.under(top, glob) if top.is_dir() else results.within(top)
        shown, more = _page(found, limit)
    if results.hidden and not shown:
        shown.append(
            f"[No matches. Hidden files and folders were not searched, such as {results.hidden}. "
            "Give one as `path` to search it.]"
        )
    if more:
        shown.append("[There are more results: narrow the search.]")
    if results.timed_out:
        shown.append(
            f"[Stopped after {SEARCH_SECONDS:g} seconds: narrow the search or simplify the pattern.]"
        )
    if results.withheld:
        shown.append(
            f"[{'' if shown else 'No matches. '}Files that usually hold keys were not searched, such as "
            f"{results.withheld}. Give one as `path` to ask the user for it.]"
        )
    if results.skipped:
        shown.append(
            f"[{'' if shown else 'No matches. '}Binary or unreadable files skipped: {results.skipped}.]"
        )
    return "\n".join(shown) or "[No matches.]"


class _Search:
    def __init__(self, workspace: Workspace, pattern: str, ignore_case: bool) -> None:
        # Unlike `re`, this library can time out and frees the GIL, so no pattern can freeze the runner.
        try:
            self._pattern = regex.compile(pattern, regex.MULTILINE | (regex.IGNORECASE if ignore_case else 0))
        except regex.error as error:
            raise ToolError(f"The pattern is not a valid regular expression: {error}") from None
        self._workspace = workspace
        self._deadline = time.monotonic() + SEARCH_SECONDS
        self.timed_out = False
        self.skipped = 0
        # The first file that was left out because it may hold keys.
        self.withheld = ""
        # The first other file or folder that was left out because it is hidden.
        self.hidden = ""

    def under(self, top: Path, glob: str) -> Iterator[str]:
        wanted = pathspec.GitIgnoreSpec.from_lines([glob or "*"])

        def note_hidden(path: Path) -> None:
            is_folder = path.is_dir()
            if not is_folder and not wanted.match_file(path.relative_to(top)):
                return
            if not is_folder and self._pattern.pattern and self._workspace.holds_keys(path):
                self.withheld = self.withheld or self._workspace.show(path)
            else:
                self.hidden = self.hidden or self._workspace.show(path)

        for path in self._workspace.files(top, note_hidden):
            self.timed_out |= time.monotonic() > self._deadline
            if self.timed_out:
                return
            if not wanted.match_file(path.relative_to(top)):
                continue
            if self._pattern.pattern and self._workspace.holds_keys(path):
                self.withheld = self.withheld or self._workspace.show(path)
                continue
            try:
                yield from self.within(path) if self._pattern.pattern else [self._workspace.show(path)]
            except (OSError, ToolError):
                self.skipped += 1

    def within(self, path: Path) -> Iterator[str]:
        name = self._workspace.show(path)
        with _open_text(path, name) as file:
            first = 1
            while piece := file.read(_PIECE_CHARS) + file.readline(_PIECE_CHARS):
                try:
                    for number, line in self._matches(piece, first):
                        yield f"{name}:{number}:{line}"
                except TimeoutError:
                    self.timed_out = True
                    return
                first += piece.count("\n")

    def _matches(self, text: str, number: int) -> Iterator[tuple[int, str]]:
        position, stop = 0, len(text) - text.endswith("\n")
        while position <= stop:
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError
            match = self._pattern.search(text, position, stop, concurrent=True, timeout=left)
            if not match:
                return
            at = match.start()
            number += text.count("\n", position, at)
            start, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
            end = stop if end < 0 else end
            cut = end - start > MATCH_CHARS and at - start > MATCH_CHARS // 3
            line = "…" + text[at - MATCH_CHARS // 3 : end] if cut else text[start:end]
            yield number, clip(line, MATCH_CHARS)
            position, number = end + 1, number + 1


def _names(folder: Path) -> list[str]:
    descriptor = open_resolved(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        with os.scandir(descriptor) as entries:
            return sorted(entry.name + "/" * entry.is_dir(follow_symlinks=False) for entry in entries)
    finally:
        os.close(descriptor)


@contextmanager
def _open_text(path: Path, name: str) -> Iterator[TextIO]:
    # Opening a pipe would block for good.
    if path.exists() and not path.is_file():
        raise ToolError(f"{name} is not a regular file.")
    with open(path, "rb", opener=open_resolved) as raw:
        if b"\0" in raw.peek():
            raise ToolError(f"{name} is binary, or text in an encoding other than UTF-8.")
        with io.TextIOWrapper(raw, encoding="utf-8-sig", errors="replace") as file:
            yield file


def _lines(file: TextIO) -> Iterator[str]:
    """Each line, clipped, without ever holding a huge one whole."""
    while piece := file.readline(_PIECE_CHARS):
        yield clip(piece.removesuffix("\n"), LINE_CHARS)
        while piece and not piece.endswith("\n"):
            piece = file.readline(_PIECE_CHARS)


def _page(lines: Iterable[str], limit: int) -> tuple[list[str], bool]:
    """The lines that fit one result, and whether any are left."""
    shown: list[str] = []
    room = PAGE_CHARS
    for line in lines:
        room -= len(line) + 1
        if room < 0 or len(shown) == limit:
            return shown, True
        shown.append(line)
    return shown, False
