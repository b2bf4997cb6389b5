"""What can be seen of a compiled graph before it runs."""

import dis
import inspect
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

_LIBRARIES = ("langchain", "langgraph")
_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))


class Survey:
    """A graph keeps its models and prompts in its nodes' closures, so those are followed too."""

    def __init__(self, graph: Pregel[Any, Any, Any, Any]) -> None:
        self.graphs: list[Pregel[Any, Any, Any, Any]] = []
        self.models: list[BaseChatModel] = []
        self.tools: dict[str, BaseTool] = {}
        self.code: list[Any] = []
        self.response_type: Any = None
        # The app's own nodes and middleware may call tools that cannot be seen from here.
        self.has_own_steps = False
        self._seen: dict[object, object] = {}
        self._visit(graph, False)

    def _visit(self, value: Any, in_tool: bool) -> None:
        # Each look-up of a method makes a new object.
        key = (id(value.__func__), id(value.__self__)) if inspect.ismethod(value) else id(value)
        if key in self._seen:
            return
        self._seen[key] = value
        for each in self._members(value, in_tool):
            self._visit(each, in_tool or isinstance(value, BaseTool))

    def _members(self, value: Any, in_tool: bool) -> list[Any]:
        match value:
            case Pregel():
                self.graphs.append(value)
                self.code.append(" ".join(value.nodes))
                branches = getattr(getattr(value, "builder", None), "branches", {})
                routes = [branch.path for each in branches.values() for branch in each.values()]
                return [*(node.bound for node in value.nodes.values()), *routes]
            case BaseChatModel():
                self.models.append(value)
            case BaseTool():
                self.tools[value.name] = value
                self.code.append(f"{value.name}: {value.description}")
                functions = [getattr(value, name, None) for name in ("func", "coroutine")]
                if not any(functions):
                    self.code.append(type(value))
                return functions
            case ToolNode():
                return list(value.tools_by_name.values())
            case RunnableBinding():
                return [value.bound]
            case RunnableSequence():
                return list(value.steps)
            case Runnable():
                return [getattr(value, name, None) for name in ("func", "afunc", "runnable")]
            case list() | tuple() | set() | frozenset():
                return [each for each in value if _leads_on(each)]
            case dict():
                return [each for each in value.values() if _leads_on(each)]
            case partial():
                return [value.func, value.args, value.keywords]
            case _ if inspect.isfunction(value) or inspect.ismethod(value):
                return self._used_by(value, in_tool)
            case _ if callable(value) and _is_own(type(value).__call__):
                return [value.__call__]
        return []

    def _used_by(self, function: Any, in_tool: bool) -> list[Any]:
        if not (function.__module__ or "").startswith(_LIBRARIES):
            self.code.append(function)
            self.has_own_steps |= not in_tool
            return [each for each in _named_by(function) if _leads_on(each)]
        used: dict[str, Any] = {}
        # A closure's variable may have no value yet.
        with suppress(ValueError):
            found = inspect.getclosurevars(function)
            used = {**found.globals, **found.nonlocals}
        for name, each in used.items():
            if name in ("system_message", "_system_message") and each is not None:
                self.code.append(str(each.content))
            elif name.endswith("response_format") and len(self.graphs) == 1:
                schema = each if isinstance(each, type) else getattr(each, "schema", None)
                self.response_type = self.response_type or schema
            elif name.endswith("wrap_model_call_handler") and each is not None:
                self.has_own_steps = True
        return list(found.nonlocals.values()) if used else []


def _is_own(function: Any) -> bool:
    """Whether it is a function of the app's, and not of an installed library."""
    is_function = inspect.isfunction(function) or inspect.ismethod(function)
    code = getattr(function, "__code__", None) if is_function else None
    return code is not None and not code.co_filename.startswith((*_INSTALLED, "<frozen"))


def _leads_on(value: Any) -> bool:
    return isinstance(value, Runnable | list | tuple | set | frozenset | dict | partial) or _is_own(value)


def _named_by(function: Any) -> list[Any]:
    """Its globals, closure, defaults and `self`, and the attributes of those that its code names."""
    if not isinstance(code := getattr(function, "__code__", None), CodeType):
        return []
    steps = list(_instructions(code))
    found = [function.__globals__.get(each.argval) for each in steps if each.opname == "LOAD_GLOBAL"]
    found += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    found.append(getattr(function, "__self__", None))
    for cell in function.__closure__ or ():
        with suppress(ValueError):
            found.append(cell.cell_contents)
    names = dict.fromkeys(each.argval for each in steps if each.opname in ("LOAD_ATTR", "LOAD_METHOD"))
    # The static look-up runs none of the app's properties.
    owners = [each for each in found if each is not None]
    return found + [_attribute(owner, name) for owner in owners for name in names]


def _attribute(owner: object, name: str) -> Any:
    value = inspect.getattr_static(owner, name, None)
    is_method = inspect.isfunction(value) and value is inspect.getattr_static(type(owner), name, None)
    return value if not is_method else value.__get__(owner)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
