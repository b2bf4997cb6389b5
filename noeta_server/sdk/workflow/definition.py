"""The `@workflow` decorator."""

import hashlib
import inspect
import linecache
import typing
from collections.abc import Awaitable, Callable
from typing import Any, overload

import msgspec

from noeta_client.contract.text import clean, to_exact_json
from noeta_server.sdk.agent import check_name
from noeta_server.sdk.workflow.context import WorkflowContext

Function = Callable[..., Awaitable[Any]]


class Workflow:
    """A runner hosts it, and clients start it by name, as they do an agent."""

    def __init__(self, function: Function, name: str | None = None, version: str = "") -> None:
        self.name = name or function.__name__
        check_name(self.name)
        parameters = list(inspect.signature(function).parameters)
        if not inspect.iscoroutinefunction(function) or len(parameters) not in (1, 2):
            raise TypeError(f"the workflow {self.name} must be `async def {self.name}(ctx, text)`")
        self.description = inspect.getdoc(function) or ""
        self.takes_input = len(parameters) == 2
        self._function = function
        self._input_type = (
            typing.get_type_hints(function).get(parameters[-1], str) if self.takes_input else str
        )
        # The whole file, since the function's helpers and constants shape a run as much as it does.
        code = function.__code__
        source = "".join(linecache.getlines(code.co_filename))
        self.version = version or hashlib.sha256(f"{code.co_firstlineno} {source}".encode()).hexdigest()[:12]

    async def run(self, context: WorkflowContext, text: str) -> str:
        """An input that is not typed `str` is read as JSON, and such an answer is written as JSON."""
        given = text if self._input_type is str else msgspec.json.decode(text, type=self._input_type)
        answer = await (self._function(context, given) if self.takes_input else self._function(context))
        return clean(answer) if isinstance(answer, str) else "" if answer is None else to_exact_json(answer)


@overload
def workflow(function: Function, /, *, name: str | None = None, version: str = "") -> Workflow: ...
@overload
def workflow(*, name: str | None = None, version: str = "") -> Callable[[Function], Workflow]: ...
def workflow(function: Function | None = None, /, *, name: str | None = None, version: str = "") -> object:
    """Make a workflow of an `async def`. `version` defaults to a digest of its source file."""
    if function is None:
        return lambda later: Workflow(later, name, version)
    return Workflow(function, name, version)
