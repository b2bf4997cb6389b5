"""`durable`, and the Agent that it returns."""

import importlib
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal

from noeta_client import v1 as pb
from noeta_client.typed.reader import read_answer
from noeta_server.frameworks.adapter import Adapter, Options, TurnContext
from noeta_server.kernel.agent.request import ModelRequest
from noeta_server.kernel.task.effects import Retry
from noeta_server.sdk.agent import Agent
from noeta_server.sdk.framework import tool_call_key
from noeta_server.sdk.model import Model, ModelError, ReplyStream

# The adapter's package, by the package that the agent's class comes from. Each has an `adapt` function.
_ADAPTERS = {"pydantic_ai": "pydantic_ai", "agents": "openai_agents", "langgraph": "langgraph"}


def durable(
    agent: object,
    *,
    name: str | None = None,
    retry_safe: Collection[str] = (),
    read_only: Collection[str] = (),
    approval: Collection[str] = (),
    other_tools: Collection[str] = (),
    deps: object = None,
    make_deps: Callable[[TurnContext], Any] | None = None,
    run_options: Mapping[str, Any] | None = None,
    description: str = "",
    retry: Retry | None = None,
    on_edit: Literal["keep", "pin"] = "keep",
) -> Agent:
    """An agent for a runner to host, made from one that was written for another framework.

    Args:
        agent: A Pydantic AI Agent, an OpenAI Agents SDK Agent or a compiled LangGraph graph.
        name: What clients call it. By default it is the agent's own name.
        retry_safe: The tools that may run again if a crash leaves their outcome unknown.
        read_only: The tools that have no effect, and so may run again too.
        approval: The tools whose calls wait for a person, besides those that the agent itself marks.
        other_tools: The names of tools that the agent gets only while it runs, for use in those three.
        deps: The framework's dependencies or context, made once for each runner as for `Agent(deps=)`.
        make_deps: Makes them for each run instead, from the caller's context and secrets.
        run_options: Keyword arguments for the framework's own call that runs the agent.
        description: Tells other agents and people what this one is for.
        retry: For model calls that fail for a passing cause.
        on_edit: With "pin", an open task stays on the version that it started on.
    """
    adapt = _adapter_for(agent)
    if not (name := name or getattr(agent, "name", None)):
        raise TypeError("the agent has no name of its own, so give durable() one with name=")
    for option, names in (
        ("retry_safe", retry_safe),
        ("read_only", read_only),
        ("approval", approval),
        ("other_tools", other_tools),
    ):
        if isinstance(names, str) or not (
            isinstance(names, Collection) and all(type(n) is str for n in names)
        ):
            raise TypeError(f"{option}= takes a list of the names of tools, not {names!r}")
    if not (make_deps is None or callable(make_deps)):
        raise TypeError(f"make_deps= takes a function such as `lambda ctx: ...`, not {make_deps!r}")
    if on_edit not in ("keep", "pin"):
        raise ValueError(f'for an agent of another framework, on_edit is "keep" or "pin", not {on_edit!r}')
    adapter = adapt(agent, Options(name, retry_safe, read_only, approval, make_deps, dict(run_options or {})))
    adapter.tool_names = list(dict.fromkeys([*adapter.tool_names, *other_tools]))
    adapter.check_tool_names()
    made = _FrameworkAgent(
        name,
        _ChosenByFramework(adapter.model_name or adapter.name),
        plugins=[adapter],
        deps=deps,
        description=description or adapter.description,
        retry=retry,
        on_edit=on_edit,
    )
    made.answer_type = adapter.output_type
    return made


def idempotency_key() -> str:
    """In a durable agent's tool: a key that is the same on every start of the running call."""
    try:
        return tool_call_key.get()
    except LookupError:
        raise RuntimeError("idempotency_key() works only inside a tool of a durable agent") from None


def _adapter_for(agent: object) -> Callable[[Any, Options], Adapter]:
    for base in type(agent).__mro__:
        if package := _ADAPTERS.get(base.__module__.partition(".")[0]):
            adapt: Callable[[Any, Options], Adapter] = importlib.import_module(
                f"{__package__}.{package}"
            ).adapt
            return adapt
    raise TypeError(
        "durable() takes a Pydantic AI Agent, an OpenAI Agents SDK Agent or a compiled LangGraph graph, "
        f"not {type(agent).__module__}.{type(agent).__qualname__}"
    )


class _FrameworkAgent(Agent):
    """The framework holds the answer to its type, so Noeta only reads it as one."""

    answer_type: Any = str

    def read_answer(self, answer: str) -> Any:
        return read_answer(answer, self.answer_type)


class _ChosenByFramework(Model):
    """It gives the name that `noeta agents` shows. Each call brings a model of its own."""

    def __init__(self, name: str) -> None:
        self.name = name

    async def complete(self, request: ModelRequest, stream: ReplyStream) -> pb.ModelResponse:
        raise ModelError("only the agent's framework can call its model")
