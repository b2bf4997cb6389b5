"""The `@workflow` decorator."""

import hashlib
import inspect
import linecache
import typing
from collections.abc import Awaitable, Callable
from typing import Any, Literal, get_args, overload

from noeta_client.codec.form import parse_exactly
from noeta_client.contract.text import to_json
from noeta_server.sdk import values
from noeta_server.sdk.names import check_name
from noeta_server.sdk.workflow.context import WorkflowContext

Function = Callable[..., Awaitable[Any]]
OnEdit = Literal["replay", "pin"]


class Workflow:
    """A runner hosts it, and clients start it by name, as they do an agent."""

    def __init__(
        self,
        function: Function,
        name: str | None = None,
        version: str = "",
        on_edit: OnEdit = "replay",
        deps: object = None,
    ) -> None:
        self.name = name or function.__name__
        check_name(self.name)
        if on_edit not in get_args(OnEdit):
            raise ValueError(
                f'the on_edit of workflow {self.name} must be "replay" or "pin", not {on_edit!r}'
            )
        self.on_edit, self.deps = on_edit, deps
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

    def decode_input(self, text: str, earlier_json: str) -> tuple[Any, str]:
        """The input as its declared type, and the JSON to record so that later replays get the same one.

        `earlier_json` is what was recorded before. It supplies the defaults that the text leaves out, which
        may be drawn afresh each time, as a UUID is.
        """
        if self._input_type is str:
            return text, ""
        earlier_json = earlier_json or to_json(values.decode(text, self._input_type))
        given = values.decode(
            to_json(_filled(parse_exactly(text), parse_exactly(earlier_json))), self._input_type
        )
        # Later code may have added a field, whose default must then be kept too.
        return given, to_json(_filled(parse_exactly(earlier_json), parse_exactly(to_json(given))))

    async def run(self, context: WorkflowContext, given: Any) -> str:
        return values.as_text(
            await (self._function(context, given) if self.takes_input else self._function(context))
        )


def _filled(value: Any, defaults: Any) -> Any:
    """A JSON value, with whatever it lacks taken from `defaults`."""
    if isinstance(value, dict) and isinstance(defaults, dict):
        return value | {key: _filled(value.get(key), each) for key, each in defaults.items()}
    if isinstance(value, list) and isinstance(defaults, list) and len(value) == len(defaults):
        return list(map(_filled, value, defaults))
    return defaults if value is None else value


@overload
def workflow(
    function: Function,
    /,
    *,
    name: str | None = None,
    version: str = "",
    on_edit: OnEdit = "replay",
    deps: object = None,
) -> Workflow: ...
@overload
def workflow(
    *, name: str | None = None, version: str = "", on_edit: OnEdit = "replay", deps: object = None
) -> Callable[[Function], Workflow]: ...
def workflow(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    version: str = "",
    on_edit: OnEdit = "replay",
    deps: object = None,
) -> object:
    """Make a workflow of an `async def`. `version` defaults to a digest of its source file."""
    if function is None:
        return lambda later: Workflow(later, name, version, on_edit, deps)
    return Workflow(function, name, version, on_edit, deps)
