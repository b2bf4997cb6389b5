"""The systems that can be measured. A peer is installed on first use, under PEERS_HOME or .tools/peers."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.servers.launching import postgres_programs

ROOT = Path(__file__).resolve().parent.parent
PEERS_HOME = Path(os.environ.get("PEERS_HOME") or ROOT / ".tools" / "peers").resolve()

_PACKAGES = {"restate": ["restate-sdk==1.5.5", "granian==3.0.0", "aiohttp"], "dbos": ["dbos==3.9.0"]}
_FRAMEWORKS = {"pydantic-ai": ["pydantic-ai-slim[openai]"], "langgraph": ["langchain", "langchain-openai"]}
_CONSTRAINTS = ROOT / "constraints.txt"
_RESTATE_SERVER = "@restatedev/restate-server@1.8.1"


class Unavailable(Exception):
    """This machine lacks a program that the system needs."""


@dataclass(frozen=True)
class Driver:
    command: list[str]
    env: dict[str, str]


# name: (product, database)
SYSTEMS = {
    "noeta": ("noeta", "sqlite"),
    # Generated stubs, as in another language: one Create call for each task, where the client sends batches.
    "noeta-stubs": ("noeta_stubs", "sqlite"),
    "noeta-postgres": ("noeta", "postgres"),
    "restate": ("restate", "rocksdb"),
    "dbos": ("dbos", "sqlite"),
    "dbos-postgres": ("dbos", "postgres"),
}


def prepare(name: str) -> Driver:
    product, database = SYSTEMS[name]
    python = interpreter(name)
    return Driver([*python.command, "-m", f"benchmarks.on_{product}", database], python.env)


def interpreter(name: str, framework: str = "") -> Driver:
    """The Python that can run a system, with an agent framework beside it if one is named."""
    product, database = SYSTEMS[name]
    if database == "postgres" and not postgres_programs():
        raise Unavailable("PostgreSQL's initdb is not on PATH")
    env = os.environ | {"PYTHONPATH": str(ROOT)}
    if product == "restate":
        env["BENCH_RESTATE_SERVER"] = str(_restate_server())
    return Driver([_peer_python(product, framework) if product in _PACKAGES else sys.executable], env)


def _peer_python(product: str, framework: str) -> str:
    venv = PEERS_HOME / "-".join(filter(None, ("venv", product, framework)))
    python, marker = str(venv / "bin" / "python"), venv / "installed"
    # A framework and its libraries must be the versions that Noeta is measured with.
    pins = _CONSTRAINTS.read_text() if framework else ""
    if not marker.exists() or marker.read_text() != pins:
        print(f"Installing {product} in {venv}", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        packages = ["psutil", "uvloop", *_PACKAGES[product]]
        if framework:
            packages += [*_FRAMEWORKS[framework], f"--constraint={_CONSTRAINTS}"]
        subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], check=True)
        marker.write_text(pins)
    return python


def _restate_server() -> Path:
    prefix, binary = (
        PEERS_HOME / "restate-npm",
        "node_modules/@restatedev/restate-server-*/bin/restate-server",
    )
    if not any(prefix.glob(binary)):
        if not shutil.which("npm"):
            raise Unavailable("its server is installed with npm, which is not on PATH")
        install = ["npm", "install", "--silent", "--ignore-scripts", "--prefix", str(prefix), _RESTATE_SERVER]
        subprocess.run(install, check=True)
    if found := next(prefix.glob(binary), None):
        return found
    raise Unavailable("it has no server for this platform")
