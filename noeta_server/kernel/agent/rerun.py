"""`on_edit="rerun"`: which of a task's steps a new prompt or new tools may void."""

from collections.abc import Container

from noeta_client import v1 as pb
from noeta_server.kernel.agent.endings import close_calls
from noeta_server.kernel.agent.state import AgentState, Phase


def void_steps(state: AgentState, read_only: Container[str], reason: str) -> list[pb.Event]:
    """Every request held the prompt and the tools, so the open turn goes back to its last effect."""
    conversation, calls = state.history.conversation, state.history.calls
    if state.turn.phase is not Phase.OPEN:
        return []
    if any(call.starts and call.use.name not in read_only for call in calls.values()):
        return []
    from_seq = 0
    for message, seq in zip(reversed(conversation.messages), reversed(conversation.seqs), strict=True):
        uses = [block.tool_use for block in message.content if block.HasField("tool_use")]
        if seq <= state.turn.opened_at:
            break
        # What shares the first seq came with a fork or a summary, and has no steps in this log.
        if seq == conversation.seqs[0] or any(
            use.name not in read_only and use.id not in calls for use in uses
        ):
            break
        if message.role == pb.ROLE_ASSISTANT:
            from_seq = seq
    if not from_seq:
        return []
    voided = pb.WorkflowRecord(steps_voided=pb.StepsVoided(from_seq=from_seq, reason=reason))
    return [*close_calls(state, reason), pb.Event(extension_recorded=pb.ExtensionRecorded(workflow=voided))]
