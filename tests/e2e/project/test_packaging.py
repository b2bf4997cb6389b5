"""A plain install, with no extras and away from the source, runs the demo."""

import os
import re
import shutil
import sys

import pytest

from tests.support.tools import ROOT, output_of, require

# The first run on a machine downloads every dependency.
pytestmark = pytest.mark.timeout(600)


def uv(*arguments, cwd):
    return output_of(sys.executable, "-m", "uv", "--quiet", *arguments, cwd=cwd)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A copy of the working tree, uncommitted changes included."""
    for name in list(os.environ):
        if name.startswith(("GIT_", "PYTHONPATH")):
            monkeypatch.delenv(name)
    # uv does not read pip's settings, which may name the only index in reach.
    settings = output_of(sys.executable, "-m", "pip", "config", "list", cwd=tmp_path)
    if indexes := re.findall(r"\.index-url='(.+)'", settings):
        monkeypatch.setenv("UV_DEFAULT_INDEX", os.environ.get("UV_DEFAULT_INDEX", indexes[0]))
    skipped = shutil.ignore_patterns(".*", "__pycache__", "node_modules", "build", "dist")
    copy = shutil.copytree(ROOT, tmp_path / "source", ignore=skipped)
    shutil.copy(ROOT / ".gitignore", copy)
    return copy


def wheel(source):
    uv("build", "--wheel", "--python", sys.executable, cwd=source)
    (built,) = source.glob("dist/*.whl")
    return built


def git_url(source):
    git = [
        require("git"),
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@localhost",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init"], ["add", "."], ["commit", "--no-verify", "--message=Copy"]):
        output_of(*git, *arguments, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, pytest.param(git_url, marks=pytest.mark.long)])
@pytest.mark.long
def test_an_install_runs_the_demo(source, tmp_path, package):
    venv = tmp_path / "venv"
    uv("venv", "--python", sys.executable, venv, cwd=tmp_path)
    uv("pip", "install", "--python", venv, "--constraint", "constraints.txt", package(source), cwd=source)
    shutil.rmtree(source)

    output = output_of(venv / "bin" / "noeta", "demo", cwd=tmp_path)

    assert "Killed the runner" in output
    assert "The task is done" in output
    (site,) = venv.glob("lib/*/site-packages")
    assert sorted(path.parent.name for path in site.glob("noeta*/py.typed")) == [
        "noeta_client",
        "noeta_server",
    ]
    assert not (site / "noeta").exists()
