"""The streaming trials, and the systems that take part in them."""

import os
import sys
from typing import NamedTuple

from benchmarks.streaming.driver import Load
from benchmarks.systems import ROOT, Driver

# name: (module, further arguments)
_SYSTEMS = {
    "sdk": ("on_sdk", ()),
    "noeta": ("on_noeta", ()),
    "noeta-watched": ("on_noeta", ("watched",)),
}


class Trial(NamedTuple):
    load: Load
    # The others are compared with the first.
    systems: tuple[str, ...] = tuple(_SYSTEMS)
    most_starts: int = sys.maxsize


TRIALS = {
    "stream": Trial(Load("chat", 256)),
    "stream-responses": Trial(Load("responses", 256)),
    "stream-anthropic": Trial(Load("anthropic", 256)),
    "stream-crowd": Trial(Load("chat", 10_000, gap_s=0.5, rounds=0), ("noeta",), most_starts=1),
}


def driver(name: str, load: Load) -> Driver:
    module, arguments = _SYSTEMS[name]
    command = [sys.executable, "-m", f"benchmarks.streaming.{module}", *map(str, load), *arguments]
    return Driver(command, os.environ | {"PYTHONPATH": str(ROOT)})
