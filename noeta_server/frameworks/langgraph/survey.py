"""What can be seen of a compiled graph before it runs."""

import inspect
from contextlib import suppress
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

_LIBRARIES = ("langchain", "langgraph")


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
        self._seen: dict[int, object] = {}
        self._visit(graph, False)

    def _visit(self, value: Any, in_tool: bool) -> None:
        if id(value) in self._seen:
            return
        self._seen[id(value)] = value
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
            case list() | tuple():
                return [each for each in value if isinstance(each, Runnable)]
            case dict():
                return [each for each in value.values() if isinstance(each, Runnable)]
            case _ if inspect.isfunction(value) or inspect.ismethod(value):
                return self._used_by(value, in_tool)
        return []

    def _used_by(self, function: Any, in_tool: bool) -> list[Any]:
        used: dict[str, Any] = {}
        # A closure's variable may have no value yet.
        with suppress(ValueError):
            found = inspect.getclosurevars(function)
            used = {**found.globals, **found.nonlocals}
        if not (function.__module__ or "").startswith(_LIBRARIES):
            self.code.append(function)
            self.has_own_steps |= not in_tool
            return [each for each in used.values() if isinstance(each, Runnable | list | tuple | dict)]
        for name, each in used.items():
            if name in ("system_message", "_system_message") and each is not None:
                self.code.append(str(each.content))
            elif name.endswith("response_format") and len(self.graphs) == 1:
                schema = each if isinstance(each, type) else getattr(each, "schema", None)
                self.response_type = self.response_type or schema
            elif name.endswith("wrap_model_call_handler") and each is not None:
                self.has_own_steps = True
        return list(found.nonlocals.values()) if used else []
