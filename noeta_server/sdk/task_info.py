"""The facts about a task that its hooks and tools may read."""

from dataclasses import dataclass
from typing import Self

from noeta_server.kernel.agent.state import AgentState


@dataclass(frozen=True)
class TaskInfo:
    id: str
    agent: str
    # Both are empty for the root of a tree.
    parent_id: str
    root_id: str
    # The length of the log.
    seq: int
    # The model's replies in the whole conversation, and its calls in the present turn.
    replies: int
    turn_calls: int
    # The ids of the children whose ends the task has not yet dealt with.
    children: tuple[str, ...]

    @classmethod
    def of(cls, state: AgentState) -> Self:
        created = state.created
        return cls(
            state.task_id,
            state.agent or created.agent,
            created.parent_id,
            created.root_id,
            state.seq,
            state.history.replies,
            state.turn.model_calls,
            tuple(state.children),
        )
