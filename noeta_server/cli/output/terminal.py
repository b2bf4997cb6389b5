"""All output passes through here, so that text from a model, tool or user stays text."""

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

import typer
from google.protobuf.message import Message

from noeta_client import codec
from noeta_client.contract.text import clip, to_json

# C0 and C1 controls except tab and newline, and the overrides that reorder what is shown.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069"
_CONTROL = re.compile(f"[{_CONTROLS}]")
# An escaped backslash is matched too, so that a "u" after it is not taken for the start of an escape.
_JSON_ESCAPE = re.compile(r"\\(?:\\|u([0-9a-fA-F]{4}))")
_DIFF_COLORS = {"+": "green", "-": "red", "@": "cyan"}

_M = TypeVar("_M", bound=Message)
# A function that prints a line in a colour.
Show = Callable[[str, str | None], None]


def escape_controls(text: str) -> str:
    r"""Spell out control characters as `\u001b`, which also leaves JSON with the same value."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text.replace("\r\n", "\n"))


def readable_json(text: str) -> str:
    r"""The same JSON value with `\u00fc` written as `ü`. Escapes of unprintable characters are kept."""

    def shown(escape: re.Match[str]) -> str:
        char = chr(int(escape[1], 16)) if escape[1] else ""
        return char if char.isprintable() and not char.isascii() else escape[0]

    return _JSON_ESCAPE.sub(shown, text)


def one_line(text: str, chars: int = 160) -> str:
    return escape_controls(clip(" ".join(text[: chars * 8].split()), chars))


def write(text: str, end: str = "\n", *, color: str | None = None) -> None:
    """Print the command's result on standard output."""
    typer.echo(
        (typer.style(escape_controls(text), fg=color) if color else escape_controls(text)) + end, nl=False
    )


def write_json(value: Message | dict[str, object]) -> None:
    write(codec.encode(value).decode() if isinstance(value, Message) else to_json(value))


def note(text: str, color: str | None = None, end: str = "\n", *, err: bool = True) -> None:
    """Print progress or a remark on standard error."""
    typer.secho(escape_controls(text) + end, err=err, nl=False, fg=color, dim=color is None)


def acknowledge(accepted: Message | dict[str, object], words: str, as_json: bool) -> None:
    if as_json:
        write_json(accepted)
    else:
        write(words)


def show_diff(diff: str, show: Show) -> None:
    for line in diff.removesuffix("\n").split("\n"):
        show(line.removesuffix("\r"), _DIFF_COLORS.get(line[:1]))


def report_error(message: str) -> None:
    note(f"error: {one_line(message, 2000)}", "red")


def write_list(
    found: Sequence[_M], what: str, headers: Sequence[str], row: Callable[[_M], Sequence[str]], as_json: bool
) -> None:
    if as_json:
        for each in found:
            write_json(each)
    elif found:
        write_table(headers, map(row, found))
    else:
        note(f"no {what}")


def write_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print aligned columns at a terminal, cutting the last one to fit, or tab-separated ones in a pipe."""
    cells = ([one_line(cell) for cell in row] for row in rows)
    if not sys.stdout.isatty():
        for row in cells:
            write("\t".join(row))
        return

    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, expand=True)
    for header in headers:
        table.add_column(header, no_wrap=True, ratio=1 if header == headers[-1] else None)
    for row in cells:
        table.add_row(*row)
    Console(markup=False, emoji=False, highlight=False).print(table)
