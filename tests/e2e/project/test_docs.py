"""Runs the examples in README.md and docs/*.md, and checks their links.

How to write a page's examples:

- Each page gets an empty working folder and a live store, which `Client()` finds through NOETA_HOME.
- A ```python block whose first line starts with a file name, as in `# app.py`, is saved under that name.
  Later blocks of the same name are added to it. pytest runs a file whose name starts with `test_`.
- A runner hosts the page's app.py, or else the README's. There are no provider keys, so an agent that an
  example runs needs a ScriptedModel; others need only be defined.
- The other ```python blocks run in order, as one script that may use `await` at the top level.
  An exception fails the test, so `assert` what the text claims.
- A ```sh block that starts with `grpcurl` is run too, with 127.0.0.1:7470 standing for the store.
- So is one that starts with `curl`. There and in the script, 127.0.0.1:7471 stands for its HTTP port.

Check one page with `pytest tests/e2e/project/test_docs.py -k client.md`.
"""

import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from tests.support.servers.processes import open_cluster
from tests.support.tools import ROOT, output_of, require

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]
FILE_NAME = re.compile(r"# (\w+\.py)\b")
# Each block is padded to its line on the page, so a traceback points at the page itself.
SCRIPT = """
import ast, asyncio, sys
code = compile(sys.stdin.read(), sys.argv[1], "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
if (waiting := eval(code)) is not None:
    asyncio.run(waiting)
"""


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def blocks(page, *languages):
    return [token for token in tokens(page) if token.type == "fence" and token.info.strip() in languages]


def files(page):
    named = [(FILE_NAME.match(block.content), block.content) for block in blocks(page, "python")]
    return {
        name[1]: "".join(text for each, text in named if each and each[1] == name[1])
        for name, _ in named
        if name
    }


def script(page):
    text = ""
    for block in blocks(page, "python"):
        if not FILE_NAME.match(block.content):
            text += "\n" * (block.map[0] + 1 - text.count("\n")) + block.content
    return text


def grpcurl_commands(page):
    return [block.content for block in blocks(page, "sh", "bash") if block.content.startswith("grpcurl")]


def curl_commands(page):
    shell = [block.content for block in blocks(page, "sh", "bash")]
    return [text for text in shell if text.startswith("curl") and "127.0.0.1:7471" in text]


def pages_with(examples):
    return pytest.mark.parametrize(
        "page",
        [page for page in PAGES if examples(page)],
        ids=lambda page: "index" if page == INDEX else page.name,
    )


@pytest.fixture
def address(page, tmp_path, monkeypatch):
    """Saves the page's files in the working folder, and starts a store and a runner for its app."""
    with open_cluster(tmp_path) as cluster:
        monkeypatch.chdir(cluster.workspace)
        for name, content in (files(README) | files(page)).items():
            Path(name).write_text(content, "utf-8")
        monkeypatch.setenv("DOCS_HTTP", cluster.store().expect(r"^console: http://(\S+)/")[1])
        cluster.runner("app.py")
        monkeypatch.setenv("NOETA_HOME", str(cluster.home))
        yield cluster.address


@pytest.mark.long
@pages_with(lambda page: blocks(page, "python"))
def test_python_examples_run(page, address, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for name in files(page):
        if not name.startswith("test_"):
            output_of(sys.executable, "-c", f"import {Path(name).stem}")
    text = script(page).replace("127.0.0.1:7471", os.environ["DOCS_HTTP"])
    output_of(sys.executable, "-c", SCRIPT, page, input=text)


@pytest.mark.long
@pages_with(lambda page: any(name.startswith("test_") for name in files(page)))
def test_pytest_examples_pass(page, tmp_path):
    for name, content in files(page).items():
        (tmp_path / name).write_text(content, "utf-8")
    output_of(sys.executable, "-m", "pytest", cwd=tmp_path)


@pages_with(grpcurl_commands)
def test_grpcurl_commands_run(page, address, monkeypatch):
    for program in (require("grpcurl"), sys.executable):
        monkeypatch.setenv("PATH", str(Path(program).parent), prepend=os.pathsep)
    commands = [command.replace("127.0.0.1:7470", address) for command in grpcurl_commands(page)]
    outputs = [output_of("bash", "-euo", "pipefail", "-c", command) for command in commands]
    if page == README:
        (output,), (promised,) = outputs, re.findall(r'`("answer": ".+?")`', README.read_text("utf-8"))
        assert promised in output
        assert "TASK_STATUS_DONE" in output


@pages_with(curl_commands)
def test_curl_commands_run(page, address, monkeypatch):
    for program in (require("curl"), sys.executable):
        monkeypatch.setenv("PATH", str(Path(program).parent), prepend=os.pathsep)
    for command in curl_commands(page):
        output_of("bash", "-euo", "pipefail", "-c", command.replace("127.0.0.1:7471", "$DOCS_HTTP"))


def test_the_readme_has_its_one_grpcurl_command():
    assert len(grpcurl_commands(README)) == 1


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    urls = [child.attrs.get("href") or child.attrs.get("src") for child in inline]
    parts = [urlsplit(url) for url in urls if url]
    return [
        ((page.parent / unquote(url.path)).resolve() if url.path else page, url.fragment)
        for url in parts
        if not url.scheme
    ]


def anchors(page):
    parsed = tokens(page)
    headings = [parsed[at + 1].content for at, token in enumerate(parsed) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pages_with(links)
def test_links_lead_somewhere(page):
    broken = [
        f"{target}#{anchor}"
        for target, anchor in links(page)
        if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors(target))
    ]
    assert broken == []


def test_the_index_links_to_every_page():
    assert INDEX in {target for target, _ in links(README)}
    assert set(PAGES) - {README, INDEX} <= {target for target, _ in links(INDEX)}


@pytest.mark.parametrize("name", ["architecture.md", "chaos.md", "guarantees.md", "store.md"])
def test_the_source_files_that_a_page_names_exist(name):
    sources = [path for folder in ("noeta_server", "tests") for path in (ROOT / folder).rglob("*.py")]
    named = set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs" / name).read_text("utf-8")))
    assert named
    assert {each for each in named if not any(path.match(each) for path in sources)} == set()
