"""The conversation so far as UI messages. Each reply is built from the chunks that a stream would send."""

import base64
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from noeta_client import v1 as pb
from noeta_client.ai_sdk.policy import Policy
from noeta_client.ai_sdk.reply import Reply
from noeta_client.ai_sdk.wire import Chunk
from noeta_client.client import Client
from noeta_client.content import attachment_of
from noeta_client.contract.own_reply import named_outcome
from noeta_client.outcome import Outcome

UIMessage = dict[str, Any]


async def read_history(client: Client, task_id: str, policy: Policy, limit: int | None) -> list[UIMessage]:
    turns = sorted(await client.turns(task_id, limit=limit), key=lambda turn: turn.inbox_seq)
    if not turns:
        return []
    # The inbox is read before the log, so that a message which moves meanwhile is found in one of them.
    task = await client.get(task_id, with_unread=True)
    log = await client.events(task_id, max(turns[0].taken_seq - 1, 0))
    taken = [item for recorded in log for item in recorded.event.input_taken.items]
    said = {item.seq: item.body.message.message for item in (*task.unread_items, *taken)}
    messages = []
    for turn in turns:
        if turn.inbox_seq in said:
            parts = [await _user_part(client, block) for block in said[turn.inbox_seq].content]
            messages.append({"id": turn.message_id, "role": "user", "parts": parts})
            messages.append(_assembled(await _chunks(client, turn, log, policy)))
    return messages


async def _user_part(client: Client, block: pb.Block) -> dict[str, Any]:
    if (file := attachment_of(block)) is None:
        return {"type": "text", "text": block.text}
    data = await client.get_blob(file.blob_id) if file.blob_id else file.data
    url = f"data:{file.media_type};base64,{base64.b64encode(data).decode()}"
    name = {"filename": block.document.name} if block.document.name else {}
    return {"type": "file", "mediaType": file.media_type, "url": url, **name}


async def _chunks(client: Client, turn: pb.Turn, log: list[pb.Recorded], policy: Policy) -> list[Chunk]:
    reply = Reply(turn.task_id, turn.message_id, policy)
    chunks = reply.start()
    first = bisect_left(log, turn.first_seq, key=lambda each: each.seq) if turn.first_seq else len(log)
    for recorded in log[first:]:
        chunks += reply.read(recorded)
        if recorded.event.waiting.reply_to == turn.inbox_seq:
            return chunks + reply.end(Outcome.from_message(named_outcome(turn.task_id, recorded)))
    if turn.status >= pb.TURN_STATUS_DONE:
        return chunks + reply.end(await client.wait(turn.task_id, message_id=turn.message_id))
    waiting = Outcome(turn.task_id, "waiting", turn_status="running" if turn.first_seq else "queued")
    if turn.status == pb.TURN_STATUS_ASKING:
        waiting = replace(waiting, pending=await client.pending(turn.task_id))
    return chunks + reply.hold(waiting)


def _assembled(chunks: Iterable[Chunk]) -> UIMessage:
    """Does what the browser does with the chunks of a reply that has no live text."""
    parts: list[dict[str, Any]] = []
    message: UIMessage = {"role": "assistant", "parts": parts}
    calls: dict[str, dict[str, Any]] = {}
    for chunk in chunks:
        kind, _, what = chunk["type"].partition("-")
        if "messageId" in chunk:
            message["id"] = chunk["messageId"]
        if "messageMetadata" in chunk:
            message["metadata"] = chunk["messageMetadata"]
        elif chunk["type"] == "start-step":
            parts.append({"type": "step-start"})
        elif what == "delta":
            named = {"id": chunk["id"]} if kind == "reasoning" else {}
            parts.append({"type": kind, **named, "text": chunk["delta"], "state": "done"})
        elif kind == "tool":
            if chunk["toolCallId"] not in calls:
                parts.append(calls.setdefault(chunk["toolCallId"], {"type": f"tool-{chunk['toolName']}"}))
            _update_call(calls[chunk["toolCallId"]], what, chunk)
    return message


def _update_call(part: dict[str, Any], state: str, chunk: Chunk) -> None:
    if state == "approval-request":
        part |= {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
        return
    part |= {key: value for key, value in chunk.items() if key not in ("type", "toolName")} | {"state": state}
    if state == "output-denied":
        part["approval"]["approved"] = False
