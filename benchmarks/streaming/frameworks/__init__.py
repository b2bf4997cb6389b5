"""The streaming workload as an agent of another framework: alone, on Noeta and on a peer.

A framework's module has `build`, which makes the agent, and `stream`, which holds one conversation as the
framework's documentation does and returns the pieces of text. All of them call Chat Completions.
"""

import importlib
from types import ModuleType


def module_of(framework: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{framework.replace('-', '_')}")
