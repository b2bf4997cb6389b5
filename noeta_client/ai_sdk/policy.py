"""What the person at the browser may see and decide."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json


@dataclass(frozen=True)
class Policy:
    may_approve: Collection[str] | Callable[[pb.PendingRequest], bool]
    show_tools: Collection[str] | bool
    show_reasoning: bool
    show_errors: bool

    def __post_init__(self) -> None:
        # A string is a collection too, and "pay" is in "repay".
        if isinstance(self.may_approve, str | bool):
            raise TypeError("may_approve takes a list of tool names, or a function of the request")
        if isinstance(self.show_tools, str):
            raise TypeError("show_tools takes a list of tool names, or True for all")

    def shows(self, tool: str) -> bool:
        return self.show_tools if isinstance(self.show_tools, bool) else tool in self.show_tools

    def may_answer(self, request: pb.PendingRequest) -> bool:
        if request.on == pb.WAIT_ON_QUESTION:
            return True
        if callable(self.may_approve):
            # The coroutine of an async function is truthy, and must not count as a yes.
            return self.may_approve(request) is True
        return request.tool in self.may_approve

    def describe(self, request: pb.PendingRequest) -> dict[str, Any]:
        shown: dict[str, Any] = {"id": public_id(request), "canAnswer": self.may_answer(request)}
        if request.on == pb.WAIT_ON_QUESTION:
            return shown | {"kind": "question", "questions": from_json(request.detail_json)["questions"]}
        shown |= {"kind": "approval", "tool": request.tool}
        if shown["canAnswer"]:
            shown |= {"prompt": request.prompt, "input": from_json(request.input_json)}
        return shown


def public_id(request: pb.PendingRequest) -> str:
    """Two tasks of a tree may use the same request id."""
    return f"{request.task_id}/{request.request_id}"
