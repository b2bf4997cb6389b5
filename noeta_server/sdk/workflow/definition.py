"""The `@workflow` decorator."""

import hashlib
import inspect
import linecache
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, Generic, Literal, Protocol, cast, get_args, overload

from typing_extensions import TypeVar

from noeta_client.codec.form import parse_exactly
from noeta_client.contract.text import to_json
from noeta_client.typed.hints import is_field
from noeta_client.typed.reader import Reader, is_text, read_answer
from noeta_server.sdk import functions, values
from noeta_server.sdk.names import check_name
from noeta_server.sdk.workflow.context import WorkflowContext

Input = TypeVar("Input", default=Any)
Output = TypeVar("Output", default=Any)
Function = Callable[..., Awaitable[Any]]
OnEdit = Literal["replay", "pin"]


class Workflow(Generic[Input, Output]):
    """A runner hosts it, and clients start it by name, as they do an agent."""

    def __init__(
        self,
        function: Function,
        name: str | None = None,
        version: str = "",
        on_edit: OnEdit = "replay",
        deps: object = None,
    ) -> None:
        if not hasattr(function, "__code__"):
            raise TypeError(f"@workflow takes a function, not {function!r}; its options are keywords")
        self.name = function.__name__ if name in (None, "") else name
        check_name(self.name)
        if on_edit not in get_args(OnEdit):
            raise ValueError(
                f'the on_edit of workflow {self.name} must be "replay" or "pin", not {on_edit!r}'
            )
        if not isinstance(version, str):
            raise TypeError(f"the version of workflow {self.name} must be text, not {version!r}")
        self.on_edit, self.deps = on_edit, deps
        parameters = list(inspect.signature(function).parameters.values())
        if (
            not inspect.iscoroutinefunction(function)
            or len(parameters) not in (1, 2)
            or any(each.kind in (each.KEYWORD_ONLY, each.VAR_KEYWORD) for each in parameters)
        ):
            raise TypeError(f"the workflow {self.name} must be `async def {self.name}(ctx, text)`")
        self.description = inspect.getdoc(function) or ""
        self.takes_input = len(parameters) == 2
        self._function = function
        self._input = self._input_reader(parameters[-1]) if self.takes_input else None
        # The whole file, since the function's helpers and constants shape a run as much as it does.
        code = function.__code__
        source = "".join(linecache.getlines(code.co_filename))
        self.version = version or hashlib.sha256(f"{code.co_firstlineno} {source}".encode()).hexdigest()[:12]

    def _input_reader(self, parameter: inspect.Parameter) -> Reader | None:
        """None if the input is any text."""
        if parameter.annotation is parameter.empty:
            return None
        try:
            hint = functions.resolve(parameter.annotation, self._function)
            if is_field(parameter.default):
                hint = Annotated[hint, parameter.default]
            return None if hint is str else Reader(hint)
        except (TypeError, NameError) as error:
            raise TypeError(f"the input type of workflow {self.name} cannot be used: {error}") from None

    def write_input(self, input: Input) -> str:
        return values.as_text(input)

    def read_answer(self, answer: str) -> Output:
        returns = functions.resolve(inspect.signature(self._function).return_annotation, self._function)
        return cast(Output, read_answer(answer, returns))

    def decode_input(self, text: str, earlier_json: str) -> tuple[Any, str]:
        """The input as its declared type, and the JSON to record so that later replays get the same one.

        `earlier_json` is what was recorded before. It supplies the defaults that the text leaves out, which
        may be drawn afresh each time, as a UUID is.
        """
        if (reader := self._input) is None:
            return text, ""
        if is_text(reader.hint):
            return reader.decode(to_json(text)), ""
        earlier_json = earlier_json or values.encode(reader.decode(text))
        try:
            given = reader.decode(to_json(_filled(parse_exactly(text), parse_exactly(earlier_json))))
        except ValueError:
            if reader.suits_msgspec:
                raise
            # A pydantic model may refuse what it wrote itself, such as a default that it never validated.
            given = reader.decode(text)
        # Later code may have added a field, whose default must then be kept too.
        return given, to_json(_filled(parse_exactly(earlier_json), parse_exactly(values.encode(given))))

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


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[WorkflowContext, Input], Awaitable[Output]], /
    ) -> Workflow[Input, Output]: ...
    @overload
    def __call__(
        self, function: Callable[[WorkflowContext], Awaitable[Output]], /
    ) -> Workflow[object, Output]: ...


@overload
def workflow(
    function: Callable[[WorkflowContext, Input], Awaitable[Output]],
    /,
    *,
    name: str | None = None,
    version: str = "",
    on_edit: OnEdit = "replay",
    deps: object = None,
) -> Workflow[Input, Output]: ...
@overload
def workflow(
    function: Callable[[WorkflowContext], Awaitable[Output]],
    /,
    *,
    name: str | None = None,
    version: str = "",
    on_edit: OnEdit = "replay",
    deps: object = None,
) -> Workflow[object, Output]: ...
@overload
def workflow(
    *, name: str | None = None, version: str = "", on_edit: OnEdit = "replay", deps: object = None
) -> _Decorator: ...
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
