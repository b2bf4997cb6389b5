"""Finds the agents and workflows in a user's file or module."""

import ast
import importlib
import importlib.util
import sys
import traceback
from pathlib import Path
from types import ModuleType

from noeta_server.kernel.task.errors import describe
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.workflow import Workflow
from noeta_server.startup import StartupError


def load_app(app: str | Path) -> list[Agent | Workflow]:
    """Every Agent and workflow at the top level of a file or an importable module."""
    name = str(app)
    is_file = name.endswith(".py") or "/" in name
    if is_file and not Path(name).is_file():
        raise StartupError(f"there is no file {name}; give a Python file or a module name")
    try:
        module = _import_file(Path(name).resolve()) if is_file else _import_module(name)
    except (Exception, SystemExit) as error:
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
    if (depth := _package_depth(path)) and (module := _import_from_package(path, depth)):
        return module
    # As with `python app.py`, the app can import the files beside it.
    sys.path.insert(0, str(path.parent))
    name = f"noeta_app_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a .py file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _package_depth(path: Path) -> int:
    """How many of the folders above the file are packages. One with no __init__.py counts if it is needed."""
    imports = (
        node for node in ast.walk(ast.parse(path.read_bytes(), path)) if isinstance(node, ast.ImportFrom)
    )
    depth = min(max((node.level for node in imports), default=0), len(path.parents) - 1)
    while depth < len(path.parents) - 1 and (path.parents[depth] / "__init__.py").is_file():
        depth += 1
    return depth


def _import_from_package(path: Path, depth: int) -> ModuleType | None:
    """Import the file as `python -m package.module` would. Returns None if its path makes no module name."""
    root = path.parents[depth]
    parts = path.relative_to(root).with_suffix("").parts
    if path.suffix != ".py" or any("." in part for part in parts):
        return None
    sys.path.insert(0, str(root))
    # Its neighbours can still be imported by their bare names, but they shadow no library.
    sys.path.append(str(path.parent))
    found = importlib.util.find_spec(parts[0])
    if found is None or str(root / parts[0]) not in (found.submodule_search_locations or ()):
        raise ImportError(f"its package has the name of the module {parts[0]!r}; rename the folder")
    return importlib.import_module(".".join(parts).removesuffix(".__init__"))


def _describe(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return describe(error) + where
