"""Tools: the class that the runner calls, and the decorator that makes one from a function."""

import copy
import functools
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from types import MethodType
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Self,
    TypedDict,
    TypeVar,
    Unpack,
    overload,
)

import msgspec

from noeta_client import v1 as pb
from noeta_client.contract.text import clean, from_json
from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.kernel.task.effects import Retry, check_retry, unknown_text
from noeta_server.kernel.task.waits import added_words
from noeta_server.sdk import functions, values
from noeta_server.sdk.approval import ApprovalRule, Predicate
from noeta_server.sdk.context import ToolContext
from noeta_server.sdk.signature import Signature
from noeta_server.threads import in_thread

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R")
S = TypeVar("S")

# What every provider accepts.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_OBJECT = msgspec.json.Decoder(dict[str, Any])


class BadArguments(Exception):
    """The model's arguments do not fit the tool. The model is shown the message."""


class ToolError(Exception):
    """Raise this in a tool to give the model an error result holding only the message."""


class ToolOutput(msgspec.Struct):
    """Return this from a tool to say more than its content."""

    content: str | list[pb.Block]
    is_error: bool = False
    # Recorded for front ends; the model never sees it.
    meta: dict[str, Any] | None = None
    # Ends the turn with this answer, without asking the model again.
    end_turn: str | None = None


def unknown_outcome(cause: str) -> ToolOutput:
    return ToolOutput(unknown_text("This call's", cause), is_error=True, meta={"outcome": "unknown"})


class Options(TypedDict, total=False):
    """The keywords of `@tool`; `Tool` describes them."""

    approval: bool | Predicate
    retry_safe: bool
    read_only: bool
    timeout: float | None
    retry: Retry | None
    deferred: bool
    aliases: Collection[str]


class Tool(ABC):
    """Subclass this for a tool that is not a Python function.

    Args:
        approval: A person must allow each call, or each for which this function returns true.
        retry_safe: A call cut short by a crash may be started again, with the same idempotency key.
        read_only: It changes nothing, so calls may run together and be started again.
        timeout: Seconds after which a call gets an error result.
        retry: When to try again after the tool has raised.
        deferred: The model is sent its schema only after asking for it.
        aliases: Its earlier names, under which open tasks may still call it.
    """

    def __init__(
        self,
        spec: ToolSpec,
        *,
        approval: bool | Predicate = False,
        retry_safe: bool = False,
        read_only: bool = False,
        timeout: float | None = None,
        retry: Retry | None = None,
        deferred: bool = False,
        aliases: Collection[str] = (),
    ) -> None:
        if isinstance(aliases, str) or not isinstance(aliases, Collection):
            raise TypeError(f"the aliases of tool {spec.name!r} must be a list of names, not {aliases!r}")
        for name in (spec.name, *aliases):
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                raise ValueError(
                    f"{name!r} cannot name a tool: use 1 to 64 ASCII letters, digits, _ or -, "
                    "as in @tool(name='look_up')"
                )
        for option, flag in (("retry_safe", retry_safe), ("read_only", read_only), ("deferred", deferred)):
            if not isinstance(flag, bool):
                raise TypeError(f"tool {spec.name!r}: {option} must be True or False, not {flag!r}")
        if isinstance(timeout, bool) or not isinstance(timeout, int | float | None):
            raise TypeError(f"tool {spec.name!r}: timeout must be a number of seconds, not {timeout!r}")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"tool {spec.name!r}: timeout must be above 0 seconds, not {timeout}")
        check_retry(retry, f"tool {spec.name!r}")
        self.name = spec.name
        self.spec = spec
        self.approval = approval
        self._approval_rule = (
            ApprovalRule(approval, spec.name, self._argument_names()) if callable(approval) else None
        )
        self.retry_safe = retry_safe
        self.read_only = read_only
        self.timeout = timeout
        self.retry = retry
        self.deferred = deferred
        self.aliases = tuple(aliases)

    def __repr__(self) -> str:
        return f"<tool {self.name}>"

    def parse(self, input_json: str) -> Any:
        """The arguments for `run` and `preview`, or BadArguments. By default, any JSON object as a dict."""
        return self._decode(_OBJECT.decode, input_json)

    @abstractmethod
    async def run(self, ctx: ToolContext, arguments: Any) -> object:
        """Do the work, and return a ToolOutput or anything that `to_blocks` takes."""

    def approval_prompt(self, ctx: ToolContext, arguments: Any) -> str:
        """What to ask a person before this call, or "" to run it unasked. It must not block."""
        if self._approval_rule is not None:
            return self._approval_rule.prompt(ctx, arguments, f"Allow {self.name}?")
        return f"Allow {self.name}?" if self.approval else ""

    async def preview(self, ctx: ToolContext, arguments: Any) -> dict[str, Any]:
        """More for the person who is asked to approve a call, such as a diff."""
        return {}

    async def resume(self, ctx: ToolContext, settled: pb.Answer | list[pb.ChildEnded]) -> object:
        """The result of a call whose `run` returned a Park. It may run again after a crash."""
        if isinstance(settled, pb.Answer):
            if settled.decision == pb.DECISION_DENY:
                return ToolOutput(f"The user declined to answer. {added_words(settled)}".strip(), True)
            return ToolOutput(settled.data_json)
        failed = any(child.status != pb.TASK_STATUS_DONE for child in settled)
        reports = (child.answer or child.error or "The task ended with no answer." for child in settled)
        return ToolOutput("\n\n".join(reports), failed)

    def _argument_names(self) -> Collection[str]:
        return list(from_json(self.spec.schema_json, {}).get("properties", ()))

    def _decode(self, decode: Callable[[str], dict[str, Any]], input_json: str) -> dict[str, Any]:
        try:
            return decode(input_json or "{}")
        except ValueError as error:
            raise BadArguments(f"Invalid arguments for {self.name}: {error}") from None


class FunctionTool(Tool, Generic[P, R]):
    """What `@tool` makes. Calling it calls the function."""

    def __init__(self, function: Callable[P, R], name: str | None = None, **options: Unpack[Options]) -> None:
        if not inspect.isroutine(functions.unwrap(function, (), {})[0]):
            raise TypeError(
                f"@tool takes a function, not {function!r}; options are keywords, as in @tool(name='look_up')"
            )
        signature = Signature(function)
        functools.update_wrapper(self, function)
        name = signature.inner.__name__ if name is None else name
        self._signature = signature
        super().__init__(ToolSpec(name, signature.description, signature.schema_json), **options)
        self.function: Callable[..., Any] = function
        self._takes_context = signature.takes_context
        self._is_async = inspect.iscoroutinefunction(function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self.function(*args, **kwargs)
        return result

    if TYPE_CHECKING:
        # A type checker cannot tell that `tool` makes a MethodTool of a method.
        @overload
        def __get__(self, instance: None, owner: type, /) -> Self: ...
        @overload
        def __get__(
            self: "FunctionTool[Concatenate[S, Q], R]", instance: S, owner: type, /
        ) -> "FunctionTool[Q, R]": ...
        @overload
        def __get__(self, instance: object, owner: type, /) -> Self: ...
        def __get__(self, instance: Any, owner: Any, /) -> Any: ...

    def _argument_names(self) -> Collection[str]:
        # The schema has a parameter's alias in place of its name.
        return self._signature.names

    def parse(self, input_json: str) -> dict[str, Any]:
        return self._decode(self._signature.decode, input_json)

    async def run(self, ctx: ToolContext, arguments: dict[str, Any]) -> object:
        first = (ctx,) if self._takes_context else ()
        try:
            if self._is_async:
                return await values.finished(self.function(*first, **arguments))
            call = functools.partial(self.function, *first, **arguments)
            return await values.finished(await in_thread(lambda: values.call_and_drain(call)))
        except SystemExit as error:
            raise ToolError(f"{self.name} tried to exit the process: {error.code}") from None


class MethodTool(FunctionTool[P, R]):
    """What `@tool` makes of a method. Each instance of the class has it as a tool of its own."""

    def __get__(self, instance: Any, owner: Any = None, /) -> Any:
        if instance is None:
            return self
        bound: Any = copy.copy(self)
        bound.__class__ = FunctionTool
        bound.function = bound.__wrapped__ = MethodType(self.function, instance)
        return bound


@overload
def tool(
    function: Callable[P, R], /, *, name: str | None = None, **options: Unpack[Options]
) -> FunctionTool[P, R]: ...
@overload
def tool(
    *, name: str | None = None, **options: Unpack[Options]
) -> Callable[[Callable[P, R]], FunctionTool[P, R]]: ...
def tool(
    function: Callable[..., Any] | None = None, /, *, name: str | None = None, **options: Unpack[Options]
) -> object:
    """Make a tool of a `def` or `async def`, described to the model by its signature and docstring.

    A first parameter of type ToolContext is filled in by the runner. See `Tool` for the options.
    """
    if function is None:
        return functools.partial(tool, name=name, **options)
    return (MethodTool if functions.needs_instance(function) else FunctionTool)(function, name, **options)


def to_blocks(value: object) -> list[pb.Block]:
    """A tool's return value as content: text and blocks as they are, None as nothing, the rest as JSON."""
    if isinstance(value, str):
        return [pb.Block(text=clean(value))]
    if value is None:
        return []
    if isinstance(value, pb.Block):
        return [value]
    if isinstance(value, list) and value and all(isinstance(item, pb.Block) for item in value):
        return value
    return [pb.Block(text=values.shown(value))]
