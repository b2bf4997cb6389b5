"""What can be learnt of an agent before it runs."""

import inspect
from collections.abc import Iterator
from types import CodeType
from typing import Any

from pydantic_ai import Agent, DeferredToolRequests, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    DynamicToolset,
    ExternalToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)


class Survey:
    """It covers the agent, and the agents that its tools and output functions refer to by name."""

    def __init__(self, agent: AbstractAgent[Any, Any], toolsets: list[AbstractToolset[Any]]) -> None:
        self.tool_names: list[str] = []
        self.has_other_tools = False
        self.code: list[Any] = []
        self.delegates: list[Agent[Any, Any]] = []
        self._seen: set[int] = set()
        self._add(agent, toolsets)

    def _add(self, agent: AbstractAgent[Any, Any], toolsets: list[AbstractToolset[Any]]) -> None:
        self.code += _prompts(agent)
        for toolset in (*agent.toolsets, *toolsets):
            self.tool_names += self._names(toolset)
        for function in filter(inspect.isroutine, outputs_of(agent.output_type)):
            self.tool_names.append(function.__name__)
            self._add_function(function)

    def _names(self, toolset: AbstractToolset[Any]) -> list[str]:
        if isinstance(toolset, FunctionToolset):
            for tool in toolset.tools.values():
                self._add_function(tool.function)
            return list(toolset.tools)
        if isinstance(toolset, ExternalToolset):
            return [each.name for each in toolset.tool_defs]
        if isinstance(toolset, CombinedToolset):
            return [name for each in toolset.toolsets for name in self._names(each)]
        if isinstance(toolset, PrefixedToolset):
            return [f"{toolset.prefix}_{name}" for name in self._names(toolset.wrapped)]
        if isinstance(toolset, RenamedToolset):
            renamed = {old: new for new, old in toolset.name_map.items()}
            return [renamed.get(name, name) for name in self._names(toolset.wrapped)]
        if isinstance(toolset, WrapperToolset):
            return self._names(toolset.wrapped)
        if isinstance(toolset, DynamicToolset):
            self._add_function(toolset.toolset_func)
        self.has_other_tools = True
        return []

    def _add_function(self, function: Any) -> None:
        self.code.append(function)
        self._follow(function)

    def _follow(self, function: Any) -> None:
        for value in _referred_to(function):
            if id(value) in self._seen:
                continue
            self._seen.add(id(value))
            if isinstance(value, Agent):
                self.delegates.append(value)
                self._add(value, [])
            elif inspect.isfunction(value) and value.__module__ == function.__module__:
                self._follow(value)


def outputs_of(spec: Any) -> list[Any]:
    """The types and functions in an `output_type`. Noeta itself answers deferred calls."""
    if isinstance(spec, list | tuple):
        return [output for each in spec for output in outputs_of(each)]
    if isinstance(spec, NativeOutput | PromptedOutput):
        return outputs_of(spec.outputs)
    if isinstance(spec, ToolOutput):
        return outputs_of(spec.output)
    if isinstance(spec, TextOutput):
        return [spec.output_function]
    return [] if spec is DeferredToolRequests else [spec]


def _prompts(agent: AbstractAgent[Any, Any]) -> list[Any]:
    """An agent has no public view of these. They are read only to tell one version from another."""
    while isinstance(agent, WrapperAgent):
        agent = agent.wrapped
    if not isinstance(agent, Agent):
        return []
    prompts = [*agent._system_prompts, *(each.instruction for each in agent._instructions)]
    functions: list[Any] = [each.function for each in agent._system_prompt_functions]
    functions += [each.function for each in agent._output_validators]
    texts = [getattr(each, "content", each) for each in prompts]
    return [each for each in (*texts, *functions) if isinstance(each, str) or inspect.isroutine(each)]


def _referred_to(function: Any) -> Iterator[Any]:
    """What its code names: globals, variables of its closure, and attributes of those or of `self`."""
    owner, function = (
        getattr(function, "__self__", None),
        inspect.unwrap(getattr(function, "__func__", function)),
    )
    if not inspect.isfunction(function):
        return
    names = sorted(set(_names_in(function.__code__)))
    values = [owner, *(function.__globals__[name] for name in names if name in function.__globals__)]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:
            # The variable has no value yet.
            continue
    for value in values:
        yield value
        if isinstance(value, dict | list | tuple):
            members = value.values() if isinstance(value, dict) else value
            yield from (each for each in members if isinstance(each, Agent))
        elif not isinstance(value, Agent):
            held = (inspect.getattr_static(value, name, None) for name in names)
            yield from (each for each in held if isinstance(each, Agent))


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)
