"""The streaming workload as an agent of another framework: alone, on Noeta and on a peer.

A framework's module has `build`, which makes the agent, and `stream`, which holds one conversation as the
framework's documentation does and returns the pieces of text. All of them call Chat Completions.
"""

import gc
import importlib
from types import ModuleType

from noeta_server.cli import GC_THRESHOLDS


def module_of(framework: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{framework.replace('-', '_')}")


def collect_garbage_as_noeta_does() -> None:
    """Otherwise what a runner's settings save in the framework would hide what Noeta adds to it."""
    gc.set_threshold(*GC_THRESHOLDS)
    gc.collect()
    gc.freeze()
