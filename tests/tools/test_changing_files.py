import json
import os
from types import SimpleNamespace

import pytest

from noeta_client.contract.text import from_json
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.tools import ToolError, edit, read, write
from tests.support.agents import results


@pytest.fixture
def use(tmp_path):
    async def use(tool, path="f", **arguments):
        ctx = SimpleNamespace(cwd=tmp_path, workspace=tmp_path, home=tmp_path / "state")
        return await tool.run(ctx, tool.parse(json.dumps({"path": path, **arguments})))

    return use


async def test_an_edit_waits_for_approval_and_shows_its_diff(client, host, tmp_path):
    (tmp_path / "f").write_text("one\ntwo")
    await host(Agent("a", ScriptedModel([call("edit", path="f", old="two", new="2"), "Done."]), tools=[edit]))
    task = await client.create("a", "Go")
    [request] = (await client.wait(task)).pending
    last = "\n\\ No newline at end of file\n"
    shown = {"diff": f"--- a/f\n+++ b/f\n@@ -1,2 +1,2 @@\n one\n-two{last}+2{last}"}
    assert (from_json(request.detail_json), (tmp_path / "f").read_text()) == (shown, "one\ntwo")
    await client.answer(task, request.request_id, "allow")
    await client.wait(task)
    [result] = results(await client.events(task))
    assert (from_json(result.meta_json), (tmp_path / "f").read_text()) == (shown, "one\n2")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (b"a\nb\nc\n", b"a\nnew\nb\nC\n"),
        (b"a\r\nb\r\nc\r\n", b"a\r\nnew\r\nb\r\nC\r\n"),
        (b"a\rb\rc", b"a\rnew\rb\rC"),
        (b"a\r\nb\nc\r\n", b"a\r\nnew\r\nb\nC\r\n"),
        (b"\xef\xbb\xbfa\nb\r\nc", b"\xef\xbb\xbfa\nnew\nb\r\nC"),
    ],
)
async def test_endings_and_a_bom_survive(use, tmp_path, before, after):
    file = tmp_path / "f"
    file.write_bytes(before)
    assert await use(read) == "1\ta\n2\tb\n3\tc"
    await use(edit, old="a\nb\nc", new="a\nnew\nb\nC")
    assert file.read_bytes() == after
    file.write_bytes(before)
    await use(write, content="a\nnew\nb\nC" + "\n" * before.endswith(b"\n"))
    assert file.read_bytes() == after


@pytest.mark.parametrize("data", ["a é".encode("latin-1"), "a".encode("utf-16"), "a".encode("utf-16-le")])
@pytest.mark.parametrize(("tool", "arguments"), [(edit, {"old": "a", "new": "b"}), (write, {"content": "b"})])
async def test_a_file_that_is_not_utf8_is_left_alone(use, tmp_path, data, tool, arguments):
    (tmp_path / "f").write_bytes(data)
    with pytest.raises(ToolError, match="not UTF-8"):
        await use(tool, **arguments)
    assert (tmp_path / "f").read_bytes() == data


@pytest.mark.parametrize(("old", "why"), [("aa", "more than once"), ("b", "is not in"), ("", "empty")])
async def test_an_edit_must_name_one_place(use, tmp_path, old, why):
    (tmp_path / "f").write_text("aaa")
    with pytest.raises(ToolError, match=why):
        await use(edit, old=old, new="x")
    assert (tmp_path / "f").read_text() == "aaa"


async def test_replace_all_takes_its_texts_literally_in_a_long_file(use, tmp_path):
    (tmp_path / "f").write_text("a.\nab\n" * 5000)
    output = await use(edit, old="a.", new=r"\1", replace_all=True)
    assert (tmp_path / "f").read_text() == "\\1\nab\n" * 5000
    assert "\n-a.\n+\\1\n ab\n" in output.meta["diff"]


async def test_write_makes_folders_and_keeps_modes_and_links(use, tmp_path):
    created = await use(write, "bin/run", content="old\n")
    assert created.meta["diff"] == "--- /dev/null\n+++ b/bin/run\n@@ -0,0 +1,1 @@\n+old\n"
    file = tmp_path / "bin" / "run"
    file.chmod(0o750)
    (tmp_path / "f").symlink_to(file)
    await use(write, content="new\n")
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("new\n", 0o750)


@pytest.mark.parametrize(
    ("path", "why"), [("../f", "outside"), ("up/f", "outside"), ("state/f", "home"), (".", "not a regular")]
)
async def test_write_stays_in_the_workspace(use, tmp_path, path, why):
    (tmp_path / "up").symlink_to(tmp_path.parent)
    with pytest.raises(ToolError, match=why):
        await use(write, path, content="x")


async def test_a_failed_write_leaves_the_old_file_and_nothing_else(use, tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "f").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(ToolError, match="No space"):
        await use(write, content="new")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("f", "old")]
