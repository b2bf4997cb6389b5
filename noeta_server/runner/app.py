"""Finding what a runner should host in a user's file or module."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from noeta_server.agent import Agent
from noeta_server.listening import StartupError
from noeta_server.workflows import Workflow


def load_app(app: str | Path) -> list[Agent | Workflow]:
    """Every Agent and workflow at the top level of a file or an importable module."""
    name = str(app)
    is_file = name.endswith(".py") or "/" in name
    if is_file and not Path(name).is_file():
        raise StartupError(f"there is no file {name}; give a Python file or a module name")
    try:
        module = _import_file(Path(name).resolve()) if is_file else _import_module(name)
    except Exception as error:
        raise StartupError(f"cannot load {name}: {_describe(error)}") from error
    found = list(
        dict.fromkeys(value for value in vars(module).values() if isinstance(value, Agent | Workflow))
    )
    if not found:
        raise StartupError(f"{name} defines no Agent or workflow at its top level")
    return found


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    # As `python app.py` would: its neighbours can be imported.
    sys.path.insert(0, str(path.parent))
    name = f"noeta_app_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _describe(error: Exception) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
