"""Tools that another program runs, and describes with a JSON Schema."""

from typing import Any, Unpack

from noeta_server.kernel.agent.request import ToolSpec
from noeta_server.schemas import validator
from noeta_server.sdk.tool import BadArguments, Options, Tool


class DescribedTool(Tool):
    """Checks arguments against the schema. Raises ValueError for a schema that is not one."""

    def __init__(self, spec: ToolSpec, **options: Unpack[Options]) -> None:
        super().__init__(spec, **options)
        try:
            self._problem = validator(spec.schema_json)
        except ValueError as error:
            raise ValueError(f"the input schema of {spec.name!r} is {error}") from None

    def parse(self, input_json: str) -> Any:
        arguments = super().parse(input_json)
        if problem := self._problem(arguments):
            raise BadArguments(f"Invalid arguments for {self.name}: {problem}")
        return arguments
