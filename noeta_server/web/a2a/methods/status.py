"""A turn's status and answer, in A2A's terms."""

from a2a.types import a2a_pb2 as a2a

from noeta_client import v1 as pb
from noeta_client.contract.keys import derive
from noeta_server.web.a2a.methods.ids import context_id_of, task_id_of
from noeta_server.web.a2a.methods.parts import as_data, data_part
from noeta_server.web.a2a.methods.requests import request_parts

STATES = {
    pb.TURN_STATUS_QUEUED: a2a.TASK_STATE_SUBMITTED,
    pb.TURN_STATUS_RUNNING: a2a.TASK_STATE_WORKING,
    pb.TURN_STATUS_ASKING: a2a.TASK_STATE_INPUT_REQUIRED,
    pb.TURN_STATUS_DONE: a2a.TASK_STATE_COMPLETED,
    pb.TURN_STATUS_FAILED: a2a.TASK_STATE_FAILED,
    pb.TURN_STATUS_STOPPED: a2a.TASK_STATE_CANCELED,
}
_ANSWER = "answer"


def status_of(turn: pb.Turn, outcome: pb.Outcome) -> a2a.TaskStatus:
    status = a2a.TaskStatus(state=STATES[outcome.turn_status])
    # Rounding down keeps a task in a list that starts at its own timestamp.
    status.timestamp.FromMilliseconds(int(turn.updated_at * 1000))
    if outcome.turn_status == pb.TURN_STATUS_ASKING:
        status.message.CopyFrom(agent_message(turn, request_parts(outcome.pending)))
    elif words := _explanation(outcome):
        status.message.CopyFrom(agent_message(turn, [a2a.Part(text=words)]))
        if outcome.reason:
            status.message.metadata["reason"] = outcome.reason
    return status


def _explanation(outcome: pb.Outcome) -> str:
    is_blocked = outcome.HasField("blocked")
    match outcome.turn_status:
        case pb.TURN_STATUS_QUEUED if outcome.pending or outcome.over_budget or is_blocked:
            return (
                "Earlier work in this context waits for a person. This task will start after it. "
                "To answer a task, send its taskId with the answer."
            )
        case pb.TURN_STATUS_RUNNING if is_blocked:
            return f"The task is blocked, and will go on once it is mended: {outcome.blocked.message}"
        case pb.TURN_STATUS_RUNNING:
            return outcome.over_budget
        case pb.TURN_STATUS_FAILED:
            return outcome.error or "The conversation failed before this task started."
        case pb.TURN_STATUS_DONE if outcome.declined:
            return f"There is no answer, because a call was denied: {', '.join(outcome.declined)}"
    return ""


def agent_message(turn: pb.Turn, parts: list[a2a.Part]) -> a2a.Message:
    """Its id follows from its text, so every read and every replica gives the same one."""
    task_id = task_id_of(turn)
    return a2a.Message(
        message_id=derive(task_id, parts[0].text),
        task_id=task_id,
        context_id=context_id_of(turn),
        role=a2a.ROLE_AGENT,
        parts=parts,
    )


def text_artifact(text: str) -> a2a.Artifact:
    return a2a.Artifact(artifact_id=_ANSWER, name=_ANSWER, parts=[a2a.Part(text=text)])


def answer_artifact(answer: str, after: int = 0) -> a2a.Artifact:
    """The answer, without the first characters that a stream has already sent."""
    artifact = text_artifact(answer[after:])
    if (data := as_data(answer)) is not None:
        artifact.parts.append(data_part(data))
    return artifact
