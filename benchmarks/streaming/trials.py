"""The streaming trials, and the systems that take part in them."""

import sys
from typing import NamedTuple

from benchmarks.streaming.driver import Load
from benchmarks.systems import Driver, interpreter

# name: (module, the system whose Python runs it, further arguments)
_SYSTEMS = {
    "sdk": ("on_sdk", "noeta", ()),
    "noeta": ("on_noeta", "noeta", ()),
    "noeta-watched": ("on_noeta", "noeta", ("watched",)),
    "alone": ("frameworks.alone", "noeta", ()),
    "dbos-postgres": ("frameworks.on_dbos", "dbos-postgres", ()),
    "restate": ("frameworks.on_restate", "restate", ()),
}


class Trial(NamedTuple):
    load: Load
    # The others are compared with the first.
    systems: tuple[str, ...] = ("sdk", "noeta", "noeta-watched")
    most_starts: int = sys.maxsize
    peers: tuple[str, ...] = ()


_ADAPTED = ("alone", "noeta")
TRIALS = {
    "stream": Trial(Load("chat", 256)),
    "stream-responses": Trial(Load("responses", 256)),
    "stream-anthropic": Trial(Load("anthropic", 256)),
    "stream-crowd": Trial(Load("chat", 10_000, gap_s=0.5, rounds=0), ("noeta",), most_starts=1),
    "pydantic-ai": Trial(Load("pydantic-ai", 64), _ADAPTED, peers=("dbos-postgres",)),
    # The adapters of DBOS and Restate both raise when this framework streams.
    "openai-agents": Trial(Load("openai-agents", 64), _ADAPTED),
    "langgraph": Trial(Load("langgraph", 64), _ADAPTED, peers=("restate",)),
}


def driver(name: str, load: Load) -> Driver:
    module, system, arguments = _SYSTEMS[name]
    python = interpreter(system, load.api)
    command = [*python.command, "-m", f"benchmarks.streaming.{module}", *map(str, load), *arguments]
    return Driver(command, python.env)
