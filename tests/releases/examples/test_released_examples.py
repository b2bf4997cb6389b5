"""The Python examples in a released README and docs still run, the way that today's do.

Each folder here is named after a commit, and holds the Python blocks of its pages. Never edit them.
"""

from pathlib import Path

import pytest

from tests.e2e.project import test_docs

PAGES = sorted(Path(__file__).parent.glob("*/*.md"))
address = test_docs.address


@pytest.fixture(autouse=True)
def released_readme(page, monkeypatch):
    """A page with no app of its own uses the one in the README of the same commit."""
    monkeypatch.setattr(test_docs, "README", page.with_name("README.md"))


@pytest.mark.long
@pytest.mark.parametrize("page", PAGES, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_released_examples_run(page, address, monkeypatch):
    test_docs.test_python_examples_run(page, address, monkeypatch)
