"""Writing A2A messages, and reading tasks and streams as a client would."""

from uuid import uuid4

import pytest
from a2a.server.tasks.task_manager import append_artifact_to_task
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.struct_pb2 import Value

# The methods are the same behind both transports, so the quick run takes one.
OVER_BOTH = pytest.mark.parametrize("transport", ["JSONRPC", pytest.param("GRPC", marks=pytest.mark.long)])


def part(content):
    if isinstance(content, a2a.Part):
        return content
    return a2a.Part(text=content) if isinstance(content, str) else a2a.Part(data=ParseDict(content, Value()))


def message(*contents, id=None, to=None, context="", **configuration):
    """A request to send these parts, as an answer if `to` is a task."""
    sent = a2a.Message(
        message_id=id or uuid4().hex,
        role=a2a.ROLE_USER,
        parts=map(part, contents),
        context_id=context,
        task_id=to.id if to else "",
    )
    return a2a.SendMessageRequest(message=sent, configuration=configuration)


async def send(peer, *contents, **options):
    return await rebuilt(peer.send_message(message(*contents, **options)))


async def get(peer, task, **options):
    return await peer.get_task(a2a.GetTaskRequest(id=task.id, **options))


async def rebuilt(updates, task=None, until=lambda task: False):
    """Apply a stream's updates to a task, until it ends or `until` holds."""
    async for update in updates:
        if update.HasField("task"):
            assert task is None
            task = update.task
        elif update.HasField("status_update"):
            task.status.CopyFrom(update.status_update.status)
        else:
            append_artifact_to_task(task, update.artifact_update)
        if until(task):
            break
    return task


def state(task):
    return a2a.TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower()


def answer(task):
    return "".join(each.text for artifact in task.artifacts for each in artifact.parts)


def words(task):
    return task.status.message.parts[0].text


def requests(task):
    return MessageToDict(task.status.message.parts[1].data)["requests"]
