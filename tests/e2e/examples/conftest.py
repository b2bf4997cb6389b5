import runpy
from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.support.providers import MockProvider
from tests.support.tools import ROOT


@pytest.fixture
def examples():
    return ROOT / "examples"


@pytest.fixture
def load(examples):
    """`load("folder/file.py")` runs an example's file afresh and gives its names."""
    return lambda path: SimpleNamespace(**runpy.run_path(str(examples / path)))


@pytest.fixture
def provide(monkeypatch):
    """`provide(respond)` starts a mock provider, which every model's name then leads to."""
    with ExitStack() as stack:

        def start(respond):
            provider = stack.enter_context(MockProvider(respond))
            for name, value in provider.environment.items():
                monkeypatch.setenv(name, value)
            return provider

        yield start
