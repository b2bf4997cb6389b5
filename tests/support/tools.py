"""Programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(why):
    """Fail in CI, where everything must be installed; skip elsewhere."""
    if os.environ.get("CI"):
        pytest.fail(why, pytrace=False)
    pytest.skip(why)


def require(name):
    """The path of a program on PATH or in .tools/bin."""
    found = shutil.which(name) or shutil.which(name, path=ROOT / ".tools" / "bin")
    return found or missing(f"{name} is not on PATH or in .tools/bin")
