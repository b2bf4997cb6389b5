"""How A2A's contexts, tasks and requests are named, and the turn that a task's id stands for."""

from a2a.utils.errors import TaskNotFoundError

from noeta_client import errors
from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.web.calls import Call

# The labels name the agent that was addressed, which a hand-off does not change.
AGENT_LABEL = "a2a"
CONTEXT_LABEL = "a2a-context"


def task_id_of(turn: pb.Turn) -> str:
    return f"{turn.task_id}:{turn.message_id}"


def context_id_of(turn: pb.Turn) -> str:
    return turn.labels[CONTEXT_LABEL]


def request_name(task_id: str, request_id: str) -> str:
    """A request's id is unique only in its own task, and an A2A task also has those of its descendants."""
    return f"{task_id}:{request_id}"


async def find_turn(call: Call, agent: str, a2a_task_id: str) -> pb.Turn:
    task_id, _, message_id = a2a_task_id.partition(":")
    request = pb.ListTurnsRequest(task_id=task_id, message_id=message_id)
    try:
        turns: list[pb.Turn] = (await call.ask(request)).turns if task_id and message_id else []
    except (errors.TaskNotFound, errors.InvalidRequest, errors.TooLarge):
        turns = []
    if not turns or turns[0].labels.get(AGENT_LABEL) != agent or CONTEXT_LABEL not in turns[0].labels:
        raise TaskNotFoundError(f"The agent {agent!r} has no task {clip(a2a_task_id, 120)!r}")
    return turns[0]


async def read_again(call: Call, turn: pb.Turn) -> pb.Turn:
    return await find_turn(call, turn.labels[AGENT_LABEL], task_id_of(turn))


def has_closed(turn: pb.Turn) -> bool:
    return turn.status >= pb.TURN_STATUS_DONE
