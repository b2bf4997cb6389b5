"""Shows approvals and questions, and reads a person's answers to them."""

import re
import select
import sys
import termios
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json
from noeta_client.contract.waits import approval_wanted
from noeta_server.cli.output.terminal import Show, note, readable_json, show_diff

if TYPE_CHECKING:
    from noeta_server.kernel.task.questions import Question

# A reply is the keyword arguments for the client's `answer`.
Reply = dict[str, Any]

_SIGNAL_CHECK_S = 0.1
_DECISION = re.compile(r"(y|yes|n|no|a|always)[.!]?|(yes|no|always|[yna](?=[,:]))[\s,:.]+(.*)", re.IGNORECASE)


def questions_of(request: pb.PendingRequest) -> "list[Question]":
    from noeta_server.kernel.task.questions import read_questions

    return read_questions(request.detail_json)


def decision(*, allow: bool, always: bool = False, words: str = "") -> Reply:
    data = {"message": words} if words else None
    return {"decision": "allow" if allow else "deny", "always": always, "data": data}


def answers(questions: "Sequence[Question]", texts: Sequence[str]) -> Reply:
    from noeta_server.kernel.task.questions import read_choice

    pairs = zip(questions, texts, strict=True)
    return {"data": {"answers": {question.id: read_choice(question, text) for question, text in pairs}}}


def show_request(request: pb.PendingRequest, show: Show) -> None:
    if request.on == pb.WAIT_ON_QUESTION:
        for question in questions_of(request):
            _show_question(request, question, show)
        return
    show(approval_wanted(request, readable_json(request.input_json)), "yellow")
    if request.prompt:
        show(request.prompt, "yellow")
    detail = from_json(request.detail_json, {})
    for key, value in detail.items():
        if key == "diff" and isinstance(value, str):
            show_diff(value, show)
        else:
            show(f"{key}: {to_json(value)}", None)


def _show_question(request: pb.PendingRequest, question: "Question", show: Show) -> None:
    from noeta_server.kernel.task.questions import option_lines

    show(f"{request.agent} asks: {question.question}", "yellow")
    for line in option_lines(question):
        show(line, "cyan")


def ask(request: pb.PendingRequest) -> Reply:
    """Put a request to the person at the terminal. Raises EOFError if they leave."""
    # What was typed before the request appeared is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    if request.on == pb.WAIT_ON_QUESTION:
        questions = questions_of(request)
        return answers(questions, [_ask_question(request, question) for question in questions])
    show_request(request, note)
    prompt = "Allow? [y]es, [n]o, [a]lways in this task; add words after a comma: "
    while not (typed := _DECISION.fullmatch(_read(prompt))):
        pass
    letter = (typed[1] or typed[2])[0].lower()
    return decision(allow=letter != "n", always=letter == "a", words=typed[3] or "")


def _ask_question(request: pb.PendingRequest, question: "Question") -> str:
    _show_question(request, question, note)
    options = "Options with commas between" if question.multi_select else "An option"
    return _read(f"{options}, or your own answer: " if question.options else "Your answer: ")


def _read(prompt: str) -> str:
    while True:
        note(prompt, "yellow", end="")
        # Python would not notice a Ctrl-C that came just before a blocking read.
        while not select.select([sys.stdin], [], [], _SIGNAL_CHECK_S)[0]:
            pass
        if not (line := sys.stdin.readline()):
            note("")
            raise EOFError
        if line.strip():
            return line.strip()
