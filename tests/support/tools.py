"""Programs that some tests need."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def missing(why):
    """Fail in CI, where everything must be installed; skip elsewhere."""
    if os.environ.get("CI"):
        pytest.fail(why, pytrace=False)
    pytest.skip(why)


def require(name):
    """The path of a program on PATH, in .tools/bin or in /usr/sbin."""
    found = shutil.which(name) or shutil.which(name, path=f"{ROOT}/.tools/bin:/usr/sbin")
    return found or missing(f"{name} is not on PATH or in .tools/bin")


def output_of(*command, **options):
    """The standard output of a command that must succeed."""
    result = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
