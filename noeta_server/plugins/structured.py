"""Holds a task's answer to its `output_schema`."""

import re

from noeta_server.schemas import problem_with
from noeta_server.sdk.context import TaskView, backend_of
from noeta_server.sdk.plugin import Plugin

_FENCED = re.compile(r"```\w*\s*\n(.*)\n\s*```", re.DOTALL)


class StructuredOutput(Plugin):
    name = "structured_output"

    def __init__(self, *, retries: int = 3) -> None:
        self._retries = retries

    def on_answer(self, view: TaskView, answer: str) -> None:
        schema, turn = view.config.output_schema_json, backend_of(view).state.turn
        # A person who declines a call, or asks for compaction, closes a turn that owes no answer.
        if not schema or not (answer or view.config.one_shot):
            return
        fenced = _FENCED.fullmatch(answer.strip())
        text = fenced[1] if fenced else answer
        problem = problem_with(text, schema)
        if problem is None:
            if text != answer:
                view.end_turn(text)
        elif turn.continues.get(self.name, 0) < self._retries:
            view.go_on(
                f"That answer cannot be used: {problem}. Reply with only JSON that fits this schema: {schema}"
            )
        else:
            view.fail_turn("invalid_output", f"the answer does not fit output_schema: {problem}")
