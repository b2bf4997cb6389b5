"""Holds a task's answer to its `output_schema`, and to its agent's `output_type`."""

import re
from typing import Any

from noeta_client.contract.text import checked_json, clip, to_json
from noeta_client.typed.reader import reader_of
from noeta_server.schemas import problem_with
from noeta_server.sdk.context import TaskView, backend_of
from noeta_server.sdk.plugin import Plugin

_FENCED = re.compile(r"```\w*\s*\n(.*)\n\s*```", re.DOTALL)
_PROBLEM_CHARS = 2_000


class StructuredOutput(Plugin):
    name = "structured_output"

    def __init__(self, *, retries: int = 3) -> None:
        self._retries = retries

    def on_answer(self, view: TaskView, answer: str) -> None:
        schema, turn = view.config.output_schema_json, backend_of(view).state.turn
        output_type = backend_of(view).output_type
        # A person who declines a call, or asks for compaction, closes a turn that owes no answer.
        if not (schema or output_type) or not (answer or view.config.one_shot):
            return
        fenced = _FENCED.fullmatch(answer.strip())
        text = fenced[1] if fenced else answer
        broken, problem = "output_schema", problem_with(text, schema) if schema else None
        if problem is None and output_type:
            broken, problem = "output_type", _problem_as(text, output_type)
        if problem is None:
            if text != answer:
                view.end_turn(text)
        elif turn.continues.get(self.name, 0) < self._retries:
            schema = schema or to_json(reader_of(output_type).schema())
            view.go_on(
                f"That answer cannot be used: {problem}. Reply with only JSON that fits this schema: {schema}"
            )
        else:
            view.fail_turn("invalid_output", f"the answer does not fit {broken}: {problem}")


def _problem_as(text: str, output_type: Any) -> str | None:
    try:
        reader_of(output_type).decode(checked_json(text))
    except ValueError as error:
        return clip(str(error), _PROBLEM_CHARS)
    return None
