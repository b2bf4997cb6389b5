"""Builds the programs under examples/, once for each state of their sources and the contract."""

import hashlib
import os
import shutil
import sys
from pathlib import Path

from filelock import FileLock

from tests.support.tools import ROOT, missing, output_of, require

BUF = Path(sys.executable).with_name("buf")
_CACHE = ROOT / ".tools" / "examples"
_DEBIAN_GO = Path("/usr/share/gocode")
_MADE = ("gen", "dist", "node_modules")


def go_programs():
    """The folder that holds `client` and `toolserver`."""
    go, *_ = map(require, ("go", "protoc-gen-go", "protoc-gen-go-grpc"))
    if not (_DEBIAN_GO / "src/google.golang.org/grpc").is_dir():
        missing("Debian's Go libraries are not installed; .ci/run names them")

    def build(folder):
        output_of(BUF, "generate", cwd=folder)
        package = folder.parent / "src/example.com/noeta"
        shutil.copytree(folder, package)
        env = os.environ | {
            "GO111MODULE": "off",
            "CGO_ENABLED": "0",
            "GOPATH": f"{folder.parent}{os.pathsep}{_DEBIAN_GO}",
            "GOCACHE": str(_CACHE / "go-cache"),
        }
        output_of(go, "build", "-o", f"{folder}/bin/", "./client", "./toolserver", cwd=package, env=env)

    return _built("go", build) / "bin"


def node_and_modules():
    node, modules = require("node"), ROOT / "examples/typescript/node_modules"
    if not modules.is_dir():
        missing("run `npm install` in examples/typescript")
    return node, modules


def typescript_client():
    """The command that runs it."""
    node, modules = node_and_modules()

    def build(folder):
        (folder / "node_modules").symlink_to(modules)
        output_of(BUF, "generate", cwd=folder)
        output_of(node, modules / "typescript/bin/tsc", cwd=folder)

    return [node, _built("typescript", build) / "dist/client.js"]


def _built(language, build):
    """Builds in a copy, so that nothing left in the working tree can stand in for generated code."""
    example = ROOT / "examples" / language
    sources = [ROOT / "buf.yaml", *sorted(ROOT.glob("proto/**/*.proto"))]
    for entry in sorted(example.iterdir()):
        if entry.name not in _MADE:
            sources += [path for path in (entry, *sorted(entry.rglob("*"))) if path.is_file()]
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in [Path(__file__), *sources])).hexdigest()
    copy = _CACHE / language
    folder = copy / example.relative_to(ROOT)
    with FileLock(_CACHE / f"{language}.lock"):
        if not (copy / digest).exists():
            shutil.rmtree(copy, ignore_errors=True)
            for source in sources:
                target = copy / source.relative_to(ROOT)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, target)
            build(folder)
            (copy / digest).touch()
    return folder
