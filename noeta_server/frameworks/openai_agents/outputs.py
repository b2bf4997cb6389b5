"""Writing what a tool returns as JSON, so that the model is told the same after a replay."""

import dataclasses
from contextlib import suppress
from typing import Any

from agents import FunctionTool, ItemHelpers
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel, TypeAdapter
from pydantic_core import to_jsonable_python

from noeta_client.contract.text import from_json, to_json
from noeta_server.frameworks.openai_agents.items import text_in
from noeta_server.sdk.framework import CallResult, loaded_class

_ANY_CALL = ResponseFunctionToolCall(type="function_call", call_id="", name="", arguments="")


def jsonable(value: object, **options: Any) -> Any:
    return to_jsonable_python(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings", **options)


def result_of(tool: FunctionTool, output: object, is_error: bool) -> CallResult:
    told: Any = ItemHelpers.tool_call_output_item(_ANY_CALL, output)["output"]
    stored: dict[str, Any] = {"value": told}
    if not isinstance(told, str):
        stored = {"value": jsonable(output, exclude_none=True)}
    elif not isinstance(output, str):
        # The model is told `str(output)`, so the JSON form serves only if it prints the same.
        with suppress(ValueError, TypeError):
            value, kind = jsonable(output), type(output)
            if tool.output_json_schema is not None or str(value) == told:
                stored = {"value": value}
            elif isinstance(output, BaseModel) or dataclasses.is_dataclass(output):
                stored |= {"fields": value, "module": kind.__module__, "class": kind.__qualname__}
    return CallResult(text_in(told), is_error, to_json(stored))


def output_of(data: str) -> Any:
    """An object whose class is gone or has changed is given as its text. Nothing is imported."""
    stored = from_json(data)
    if "class" in stored:
        kind = loaded_class(stored["module"], stored["class"])
        with suppress(Exception):
            rebuilt = TypeAdapter(kind).validate_json(to_json(stored["fields"]))
            if str(rebuilt) == stored["value"]:
                return rebuilt
    return stored["value"]
