"""Asking a person, whether before a tool call or from a workflow."""

import msgspec

from noeta_client import v1 as pb


class Approval(msgspec.Struct):
    request_id: str
    prompt: str
    input_json: str
    deadline: float | None = None
    # The answer, once there is one.
    item: pb.InboxItem | None = None

    @property
    def allowed(self) -> bool:
        """Whether the person agreed to `input_json` as it is."""
        return self.item is not None and self.item.body.answer.decision == pb.DECISION_ALLOW

    @property
    def declined(self) -> bool:
        return self.item is not None and not (self.allowed or self.changes_json)

    @property
    def changes_json(self) -> str:
        """What the reviewer changed in the arguments, if anything."""
        return "" if self.item is None else self.item.body.answer.arguments_json

    def is_overdue(self, now: float) -> bool:
        return self.item is None and self.deadline is not None and self.deadline <= now


def deadline_for(config: pb.TaskConfig, now: float, timeout: float | None = None) -> float | None:
    """When a request that is made now will be denied."""
    seconds = (config.approval_timeout or None) if timeout is None else timeout
    return None if seconds is None else now + seconds


def expiry(task_id: str, request_id: str) -> pb.NewPost:
    """A denial under the same key as a person's answer, so whichever reaches the store first stands."""
    denial = pb.Answer(request_id=request_id, decision=pb.DECISION_DENY)
    return pb.NewPost(task_id=task_id, body=pb.InboxBody(answer=denial), dedupe_key=f"answer:{request_id}")
