"""The built-in tools that change files: whole or not at all, and only where they were asked to."""

import functools
import os
import re
import secrets
import stat
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from noeta_client.contract.limits import MIB
from noeta_client.contract.text import clip
from noeta_server.sdk.tool import FunctionTool, ToolError, ToolOutput
from noeta_server.threads import in_thread
from noeta_server.tools.lines import ENDING, unified_diff, with_endings_of
from noeta_server.tools.workspace import Workspace, explained, open_resolved, opened_folder

if TYPE_CHECKING:
    from noeta_server.sdk.context import ToolContext

FILE_BYTES = 16 * MIB
_DIFF_CHARS = 50_000
_BOM = "\ufeff"
_ANY_ENDING = r"(?:\r\n|\r(?!\n)|(?<!\r)\n)"
# Tasks share a workspace, and one's edit must not undo another's.
_changing = threading.Lock()


class _File:
    """A text file as it is now; `text` is None if it does not exist."""

    def __init__(self, ctx: "ToolContext", path: str) -> None:
        workspace = Workspace(ctx)
        self.path = workspace.resolve(path)
        self.name = workspace.show(self.path)
        self._holds_keys = workspace.names_keys(path)
        self.status = self.path.stat() if self.path.exists() else None
        whole = self._load(self.status) if self.status else ""
        self.bom = _BOM if whole.startswith(_BOM) else ""
        self.text = whole.removeprefix(_BOM) if self.status else None
        self.ending = first[0] if (first := ENDING.search(whole)) else "\n"

    def _load(self, status: os.stat_result) -> str:
        if not stat.S_ISREG(status.st_mode):
            raise ToolError(f"{self.name} is not a regular file.")
        self.check_size(status.st_size)
        # Opened for writing too, because a rename would ignore that the file is read-only.
        with open(self.path, "r+b", opener=open_resolved) as file:
            data = file.read()
        if b"\0" not in data:
            with suppress(UnicodeDecodeError):
                return data.decode()
        raise ToolError(f"{self.name} is not UTF-8 text, so it was left as it is.")

    def check_size(self, size: int) -> None:
        if size > FILE_BYTES:
            raise ToolError(f"{self.name} is or would be over the limit of {FILE_BYTES // MIB} MiB.")

    def diff(self, text: str) -> str:
        # A diff is recorded in the task's log, even for a change that is then denied.
        if self._holds_keys and self.text:
            return f"[{self.name} may hold keys, so its lines are not shown.]\n"
        return unified_diff(self.name, self.text, text)

    def save(self, text: str) -> None:
        data = (self.bom + text.removeprefix(self.bom)).encode()
        self.check_size(len(data))
        with opened_folder(self.path.parent, create=True) as folder:
            draft = f".noeta-{secrets.token_hex(8)}"
            opener = functools.partial(os.open, mode=0o600 if self.status else 0o666, dir_fd=folder)
            try:
                with open(draft, "xb", opener=opener) as file:
                    file.write(data)
                    file.flush()
                    if self.status:
                        _copy_access(self.status, file.fileno())
                    os.fsync(file.fileno())
                os.replace(draft, self.path.name, src_dir_fd=folder, dst_dir_fd=folder)
            finally:
                with suppress(FileNotFoundError):
                    os.unlink(draft, dir_fd=folder)
            _sync_folder(folder)


def _copy_access(status: os.stat_result, file: int) -> None:
    with suppress(PermissionError):
        os.fchown(file, status.st_uid, status.st_gid)
    os.fchmod(file, stat.S_IMODE(status.st_mode))


def _sync_folder(folder: int) -> None:
    """The log will say that the file changed, so the rename must outlast a power cut."""
    readable = os.open(".", os.O_RDONLY, dir_fd=folder)
    try:
        os.fsync(readable)
    finally:
        os.close(readable)


class _Change(FunctionTool[..., tuple[_File, str]]):
    """A tool made from a function that only plans: it returns a file and the text that it should hold."""

    def __init__(self, plan: Callable[..., tuple[_File, str]]) -> None:
        super().__init__(plan, approval=True)

    async def preview(self, ctx: "ToolContext", arguments: dict[str, Any]) -> dict[str, Any]:
        def show() -> dict[str, Any]:
            with explained("write", arguments["path"]):
                file, text = self(ctx, **arguments)
            return {"diff": file.diff(text)}

        return await in_thread(show)

    async def run(self, ctx: "ToolContext", arguments: dict[str, Any]) -> ToolOutput:
        def apply() -> ToolOutput:
            with _changing, explained("write", arguments["path"]):
                file, text = self(ctx, **arguments)
                file.save(text)
            done = "Created" if file.text is None else "Changed"
            return ToolOutput(f"{done} {file.name}.", meta={"diff": clip(file.diff(text), _DIFF_CHARS)})

        return await in_thread(apply)


@_Change
def write(ctx: "ToolContext", path: str, content: str) -> tuple[_File, str]:
    """Create a text file, with its folders, or replace all of one. To change a part, use `edit`.

    Args:
        path: Relative to the working folder.
        content: The whole text of the file.
    """
    file = _File(ctx, path)
    # `read` hides line endings, so plain newlines do not ask for a change of them.
    if file.text and "\r" in file.text and "\r" not in content:
        content = with_endings_of(file.text, content, file.ending)
    return file, content


@_Change
def edit(ctx: "ToolContext", path: str, old: str, new: str, replace_all: bool = False) -> tuple[_File, str]:
    """Replace a piece of a text file. Read the file first.

    Args:
        path: Relative to the working folder.
        old: The exact text to replace, without line numbers, and long enough to occur only once.
        new: What to put in its place.
        replace_all: Replace every occurrence.
    """
    file = _File(ctx, path)
    if file.text is None:
        raise ToolError(f"{file.name} does not exist; create it with `write`.")
    if not old or old == new:
        raise ToolError("`old` must not be empty, and must differ from `new`.")
    pattern = re.compile(_ANY_ENDING.join(map(re.escape, ENDING.split(old))))
    first = pattern.search(file.text)
    if not first:
        raise ToolError(f"`old` is not in {file.name}. Read the file, and copy its text and spacing exactly.")
    if not replace_all and pattern.search(file.text, first.start() + 1):
        raise ToolError(f"`old` occurs more than once in {file.name}. Give more of it, or set replace_all.")
    file.check_size(len(file.text) + (len(new) - len(old)) * len(pattern.findall(file.text)))

    def replacement(match: re.Match[str]) -> str:
        if "\n" not in new and "\r" not in new:
            return new
        own = ENDING.search(match[0])
        return with_endings_of(match[0], new, own[0] if own else file.ending)

    return file, pattern.sub(replacement, file.text)
