"""Turning what a transaction did into messages, which are stored by the same commit."""

import math
import secrets
import time
from datetime import UTC, datetime
from typing import Any

import msgspec
from sqlalchemy import select

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word, status_word
from noeta_client.contract.text import clip, to_json
from noeta_server.store.db.connections import AnyConnection
from noeta_server.store.db.statements import Statement, arg, insert_into
from noeta_server.store.db.tables import deliveries, webhooks
from noeta_server.store.tasks.records.terms import labels_of
from noeta_server.store.txn.batch import Batch, Milestone
from noeta_server.store.txn.rows import TaskRow

DEFAULT_EVENTS = ("request.opened", "task.blocked", "task.ended", "turn.failed")
EVENTS = (*DEFAULT_EVENTS, "child.ended")
# A store that shares its database may take this long to learn of a namespace's first webhook.
LEARN_S = 1.0
_TEXT_CHARS = 2_000
_INPUT_CHARS = 8_000

_NAMESPACES = Statement(select(webhooks.c.namespace).distinct())
# The lock makes a removal wait for this commit, so that it also removes the messages that are added here.
_WEBHOOKS = Statement(
    select(webhooks.c.info).where(webhooks.c.namespace == arg(0)).with_for_update(read=True, key_share=True)
)
_INSERT = insert_into(deliveries, skip=1)


class Subscribers:
    """Remembers which namespaces have had a webhook, so that the others' commits need no query."""

    def __init__(self, *, shared: bool) -> None:
        self.namespaces: set[str] = set()
        self.shared = shared
        self._known_until = -math.inf

    @property
    def stale(self) -> bool:
        return time.monotonic() >= self._known_until

    def refresh(self, db: AnyConnection) -> None:
        began = time.monotonic()
        self.namespaces.update(namespace for (namespace,) in _NAMESPACES.rows(db))
        self._known_until = began + LEARN_S if self.shared else math.inf

    def enqueue(self, batch: Batch) -> None:
        if self.stale:
            self.refresh(batch.db)
        receivers: dict[str, list[pb.Webhook]] = {}
        for task, milestone in batch.milestones:
            if task.namespace not in self.namespaces or not (kind := _event_type(task, milestone)):
                continue
            if task.namespace not in receivers:
                rows = _WEBHOOKS.rows(batch.db, task.namespace)
                receivers[task.namespace] = [pb.Webhook.FromString(info) for (info,) in rows]
            if wanted := [each.id for each in receivers[task.namespace] if kind in each.events]:
                body, now = _body(kind, task, milestone, batch.now), batch.now
                for webhook_id in wanted:
                    message_id = f"msg_{secrets.token_hex(16)}"
                    batch.db.defer(_INSERT, (webhook_id, task.key, message_id, now, now, 0, body))


def _event_type(task: TaskRow, milestone: Milestone) -> str:
    """It is empty for a milestone that is no news."""
    match milestone:
        case pb.PendingRequest():
            return "request.opened"
        case pb.Blocked():
            # The same commit may have passed the task on to another version.
            return "task.blocked" if task.blocked else ""
        case pb.TurnFailed():
            # A one-shot task ends with its turn, and its ending has the error.
            return "" if task.one_shot else "turn.failed"
        case pb.TaskEnded():
            return "" if milestone.continued_as else "child.ended" if task.parent_id else "task.ended"


def _body(kind: str, task: TaskRow, milestone: Milestone, now: float) -> bytes:
    about = {
        "namespace": task.namespace,
        "task_id": task.id,
        "first_id": task.line_id,
        "root_id": task.tree_id,
        "agent": task.agent,
        "labels": labels_of(task),
    }
    data = about | _details(milestone)
    return to_json(
        {"type": kind, "timestamp": datetime.fromtimestamp(now, UTC).isoformat(), "data": data}
    ).encode()


def _details(milestone: Milestone) -> dict[str, Any]:
    match milestone:
        case pb.PendingRequest():
            return {
                "request_id": milestone.request_id,
                "on": enum_word(pb.WaitOn, milestone.on),
                "prompt": clip(milestone.prompt, _TEXT_CHARS),
                "tool": clip(milestone.tool, _TEXT_CHARS),
                "input": _if_small(milestone.input_json),
                "detail": _if_small(milestone.detail_json),
                "deadline": milestone.deadline if milestone.HasField("deadline") else None,
            }
        case pb.Blocked():
            cause = enum_word(pb.BlockCause, milestone.cause)
            return {"cause": cause, "message": clip(milestone.message, _TEXT_CHARS)}
        case pb.TurnFailed():
            return {"error": clip(f"{milestone.reason}: {milestone.detail}", _TEXT_CHARS)}
        case pb.TaskEnded():
            return {
                "status": status_word(milestone.status),
                "answer": clip(milestone.answer, _TEXT_CHARS),
                "error": clip(milestone.error, _TEXT_CHARS),
            }


def _if_small(text: str) -> msgspec.Raw | None:
    return msgspec.Raw(text) if 0 < len(text) <= _INPUT_CHARS else None
