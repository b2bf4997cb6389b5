"""Questions for a person, and what counts as an answer to them."""

from collections.abc import Sequence
from typing import Annotated, Any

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


def read_choice(question: Question, text: str) -> dict[str, Any]:
    """Read the text as a choice of options if it names only options, or else as the person's own words."""
    labels = [option.label for option in question.options]
    names = dict(zip(_numbers(question), labels, strict=False))
    names |= {label.casefold(): label for label in labels} | {label: label for label in labels}
    for parts in ([text], text.split(",")) if question.multi_select else ([text],):
        picked = [names.get(part.strip()) or names.get(part.strip().casefold()) for part in parts]
        if all(picked):
            return {"selected": list(dict.fromkeys(picked))}
    return {"other": text.strip()}


def _numbers(question: Question) -> list[str]:
    """Number the options, unless a label starts with a digit and could be confused with a number."""
    if any(option.label.strip()[:1].isdigit() for option in question.options):
        return []
    return [str(number + 1) for number in range(len(question.options))]


def option_lines(question: Question) -> list[str]:
    """The options as a person is shown them, with the numbers that `read_choice` takes."""
    marks = [f"{number}." for number in _numbers(question)] or ["-"] * len(question.options)
    return [
        f"  {mark} {option.label}" + (f": {option.description}" if option.description else "")
        for mark, option in zip(marks, question.options, strict=True)
    ]
