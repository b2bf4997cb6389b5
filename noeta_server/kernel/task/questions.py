"""Questions for a person, and what counts as an answer to them."""

from collections.abc import Sequence
from typing import Annotated

import msgspec

from noeta_client.contract.text import to_json


class Option(msgspec.Struct):
    label: str
    description: str = ""


class Question(msgspec.Struct, rename="camel"):
    id: str
    question: str
    options: Annotated[list[Option], msgspec.Meta(description="Leave empty to ask for free text.")] = []
    multi_select: bool = False


class Choice(msgspec.Struct, forbid_unknown_fields=True):
    selected: list[str] | str | None = None
    other: str | None = None

    @property
    def labels(self) -> list[str]:
        return [self.selected] if isinstance(self.selected, str) else self.selected or []


class _Questions(msgspec.Struct):
    questions: list[Question] = []


class _Answers(msgspec.Struct):
    answers: dict[str, Choice]


def read_questions(detail_json: str) -> list[Question]:
    return msgspec.json.decode(detail_json or "{}", type=_Questions).questions


def questions_detail(questions: Sequence[object]) -> str:
    """Raises ValueError unless they can be asked."""
    detail = to_json({"questions": questions})
    ids = [question.id for question in read_questions(detail)]
    if not ids or len(set(ids)) < len(ids):
        raise ValueError("ask at least one question, and give each its own id")
    return detail


def check_answers(detail_json: str, data_json: str) -> dict[str, Choice]:
    """Return the choice for each question, or raise ValueError."""
    try:
        answers = msgspec.json.decode(data_json or "null", type=_Answers).answers
    except msgspec.DecodeError as error:
        shape = '{"answers": {"<id>": {"selected": ["<label>"], "other": "<text>"}}}'
        raise ValueError(f"an answer to a question is {shape}: {error}") from None
    questions = {question.id: question for question in read_questions(detail_json)}
    if unknown := answers.keys() - questions.keys():
        raise ValueError(f"no question has the id {min(unknown)!r}; the ids are {list(questions)}")
    for id, question in questions.items():
        choice = answers.get(id) or Choice()
        offered = [option.label for option in question.options]
        if not choice.labels and not (choice.other or "").strip():
            raise ValueError(f"question {id!r} needs `selected` or `other`")
        if wrong := [label for label in choice.labels if label not in offered]:
            raise ValueError(
                f"question {id!r} has no option {wrong[0]!r}; pick from {offered} or use `other`"
            )
        if len(choice.labels) > 1 and not question.multi_select:
            raise ValueError(f"question {id!r} takes one option")
    return answers
