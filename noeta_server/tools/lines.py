"""Compares texts line by line, for diffs and for keeping line endings."""

import difflib
import io
import itertools
import re
from typing import Any

ENDING = re.compile(r"\r\n|\r|\n")
# difflib can take quadratic time, so longer stretches are compared by position.
_ALIGNED_LINES = 2000


def split(text: str) -> list[str]:
    """The lines that `read` shows, each with its own ending."""
    return io.StringIO(text, newline="").readlines()


def with_endings_of(before: str, after: str, usual: str) -> str:
    """`after`, each line ending as the one of `before` that it stands for, and new lines in `usual`."""
    old, new = split(before), split(after)
    endings = [usual] * len(new)
    for _, start, stop, at, end in _Changes(_bare(old), _bare(new)).get_opcodes():
        for line, index in zip(old[start:stop], range(at, end), strict=False):
            endings[index] = line[len(line.rstrip("\r\n")) :] or usual
    return "".join(ENDING.sub(ending, line) for line, ending in zip(new, endings, strict=True))


def unified_diff(name: str, before: str | None, after: str) -> str:
    """`before` is None for a new file."""
    old, new = split(before or ""), split(after)
    out = [f"--- {'/dev/null' if before is None else f'a/{name}'}\n", f"+++ b/{name}\n"]
    for hunk in _Changes(old, new).get_grouped_opcodes():
        out.append(f"@@ -{_span(hunk[0][1], hunk[-1][2])} +{_span(hunk[0][3], hunk[-1][4])} @@\n")
        for tag, start, stop, at, end in hunk:
            if tag == "equal":
                out += _marked(" ", old[start:stop])
            else:
                out += _marked("-", old[start:stop]) + _marked("+", new[at:end])
    return "".join(out)


class _Changes(difflib.SequenceMatcher):  # type: ignore[type-arg]
    """A matcher that leaves the common start and end out of the search."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_opcodes(self) -> list[Any]:
        old, new = self._old, self._new
        head = _common(old, new)
        tail = _common(old[head:][::-1], new[head:][::-1])
        old_end, new_end = len(old) - tail, len(new) - tail
        middle = _align(old[head:old_end], new[head:new_end])
        steps = [
            ("equal", 0, head, 0, head),
            *((tag, *(head + index for index in indexes)) for tag, *indexes in middle),
            ("equal", old_end, len(old), new_end, len(new)),
        ]
        return [step for step in steps if step[1] != step[2] or step[3] != step[4]]


def _align(old: list[str], new: list[str]) -> list[Any]:
    if max(len(old), len(new)) <= _ALIGNED_LINES:
        return difflib.SequenceMatcher(None, old, new).get_opcodes()
    if len(old) != len(new):
        return [("replace", 0, len(old), 0, len(new))]
    steps, start = [], 0
    for same, run in itertools.groupby(map(str.__eq__, old, new)):
        stop = start + sum(1 for _ in run)
        steps.append(("equal" if same else "replace", start, stop, start, stop))
        start = stop
    return steps


def _common(old: list[str], new: list[str]) -> int:
    return sum(itertools.takewhile(bool, map(str.__eq__, old, new)))


def _bare(lines: list[str]) -> list[str]:
    return [line.rstrip("\r\n") for line in lines]


def _span(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"


def _marked(mark: str, lines: list[str]) -> list[str]:
    return [
        mark + line + ("" if line.endswith(("\n", "\r")) else "\n\\ No newline at end of file\n")
        for line in lines
    ]
