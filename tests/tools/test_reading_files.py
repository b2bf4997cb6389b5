import json
import os
import tracemalloc
from types import SimpleNamespace

import pytest

from noeta_client.contract.limits import RESULT_CHARS
from noeta_server.tools import ToolError, reading
from noeta_server.tools.reading import read, search


@pytest.fixture
def root(tmp_path):
    """A workspace that holds the Noeta home, with a secret there and another outside."""
    root = tmp_path / "work"
    for folder in (root / "state", root / "src", tmp_path / "work-other"):
        folder.mkdir(parents=True)
    (root / "state" / "token").write_text("secret\n")
    (tmp_path / "work-other" / "key").write_text("secret\n")
    (root / "out").symlink_to(tmp_path / "work-other")
    (root / "key").symlink_to(tmp_path / "work-other" / "key")
    (root / "token").symlink_to("state/token")
    (root / "loop").symlink_to("loop")
    return root


@pytest.fixture
def use(root):
    async def use(tool, cwd=root, **arguments):
        ctx = SimpleNamespace(cwd=cwd, workspace=root, home=root / "state")
        return await tool.run(ctx, tool.parse(json.dumps(arguments)))

    return use


@pytest.mark.parametrize("tool", [read, search])
@pytest.mark.parametrize(
    ("path", "why"),
    [
        ("../work-other/key", "outside the workspace"),
        ("{root}-other/key", "outside the workspace"),
        ("out/key", "outside the workspace"),
        ("key", "outside the workspace"),
        ("loop/../key", "loop of links|outside the workspace"),
        ("state", "Noeta home"),
        ("src/../state/token", "Noeta home"),
        ("token", "Noeta home"),
        ("nul\0", "not a path"),
        ("absent", "No such file"),
        ("x" * 300, "too long"),
    ],
)
async def test_a_path_that_cannot_be_used_says_why(use, root, tool, path, why):
    with pytest.raises(ToolError, match=why):
        await use(tool, path=path.format(root=root))


async def test_a_search_enters_neither_links_nor_the_home(use):
    assert await use(search, pattern="secret") == "[No matches.]"
    assert await use(search) == "[No matches.]"


async def test_paths_start_at_the_tasks_folder_and_may_use_links_that_stay_inside(use, root):
    (root / "notes").write_text("hello")
    (root / "src" / "alias").symlink_to("../notes")
    assert await use(read, cwd=root / "src", path="alias") == "1\thello"
    assert await use(search, cwd=root / "src", pattern="hel", path="..") == "../notes:1:hello"


@pytest.mark.parametrize("data", [b"a\n\nb\n", b"\xef\xbb\xbfa\r\n\r\nb"])
async def test_a_bom_and_crlf_change_nothing(use, root, data):
    (root / "f").write_bytes(data)
    assert await use(read, path="f") == "1\ta\n2\t\n3\tb"
    assert await use(search, pattern="^[AB]$", ignore_case=True) == "f:1:a\nf:3:b"
    assert await use(search, pattern="^$") == "f:2:"


async def test_following_the_offsets_reads_every_line_once(use, root):
    lines = [f"{number}\t{'x' * 200}" for number in range(1, 601)]
    (root / "f").write_text(f"{'x' * 200}\n" * 600)
    seen = []
    while len(seen) < 600:
        page = await use(read, path="f", offset=len(seen) + 1)
        assert len(page) < RESULT_CHARS
        seen += page.splitlines()
        if len(seen) < 600:
            assert seen.pop() == f"[There is more: read again with offset={len(seen) + 1}.]"
    assert seen == lines
    assert await use(read, path="f", offset=601) == "[f ends before line 601.]"


async def test_a_huge_line_is_never_held_whole(use, root):
    (root / "f").write_text("x" * 30_000_000 + "needle\nlast needle\n")
    tracemalloc.start()
    shown, found = await use(read, path="f"), await use(search, pattern="needle")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert shown == f"1\t{'x' * 1999}…\n2\tlast needle"
    assert found == f"f:1:…{'x' * 100}needle\nf:2:last needle"
    assert peak < 15_000_000


async def test_binary_files_and_pipes_are_named_not_read(use, root):
    (root / "image").write_bytes(b"word\0")
    os.mkfifo(root / "pipe")
    with pytest.raises(ToolError, match="image is binary"):
        await use(read, path="image")
    with pytest.raises(ToolError, match="pipe is not a regular file"):
        await use(read, path="pipe")
    assert await use(search, pattern="word") == "[No matches. Binary or unreadable files skipped: 1.]"


async def test_files_are_listed_and_found_by_name(use, root):
    for name in ("top.py", "src/b.py", "src/a.md", "src/.hidden.py", "src/node_modules/c.py"):
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).touch()
    assert await use(read, path="src") == ".hidden.py\na.md\nb.py\nnode_modules/"
    assert await use(read, path="top.py") == "[top.py is empty.]"
    assert await use(search, glob="**/*.py") == "top.py\nsrc/b.py"
    assert await use(search, glob="src/**/*.py") == "src/b.py"
    assert await use(search, limit=1) == "top.py\n[There are more results: narrow the search.]"


async def test_a_bad_or_endless_pattern_is_reported(use, root, monkeypatch):
    with pytest.raises(ToolError, match="not a valid regular expression"):
        await use(search, pattern="(")
    monkeypatch.setattr(reading, "SEARCH_SECONDS", 0.05)
    (root / "f").write_text("a" * 100 + "!")
    assert "Stopped after" in await use(search, pattern="(a|aa)+$")
