"""Checking an agent's task: what a pickup would stage, with no hook, tool or model called."""

from noeta_client import v1 as pb
from noeta_server.kernel.agent.state import AgentState
from noeta_server.kernel.task.events import input_taken
from noeta_server.kernel.task.usage import Meter
from noeta_server.programs.agent import deploys
from noeta_server.programs.agent.definition import LoadedAgent
from noeta_server.programs.check.dry_log import DryLog
from noeta_server.programs.check.findings import Finding, Verdict, Work


async def check_agent_task(agent: LoadedAgent, log: DryLog[AgentState], found: Finding) -> None:
    """Raises Blocked if a runner would."""
    state = log.state
    # A server that did not answer may well still have its tools.
    found.lost_tools = (
        [] if agent.unavailable or agent.framework else sorted(_tools_used(state) - agent.tools.keys())
    )
    if found.lost_tools:
        names = ", ".join(map(repr, found.lost_tools))
        found.note(Verdict.LOSES_TOOL, f"it has used {names}, which the app no longer has")
    try:
        changes = deploys.on_pickup(state, agent, log.unread)
    except ValueError as error:
        found.note(Verdict.FAILS, f"bad_config: {error}")
        return
    log.stage(changes)
    if log.unread:
        log.stage([input_taken(log.unread)])
        deploys.check_plugins(state)
    for event in log.results:
        if (voided := event.extension_recorded.workflow.steps_voided).from_seq:
            found.note(Verdict.REDOES, voided.reason)
            await _count_from(log, voided.from_seq, found.again)


def _tools_used(state: AgentState) -> set[str]:
    """Only calls that succeeded count, since a model may ask for a tool that has never existed."""
    blocks = [block for message in state.history.conversation.messages for block in message.content]
    results = (block.tool_result for block in blocks if block.HasField("tool_result"))
    succeeded = {result.call_id for result in results if not result.is_error}
    return {block.tool_use.name for block in blocks if block.tool_use.id in succeeded}


async def _count_from(log: DryLog[AgentState], reply_seq: int, work: Work) -> None:
    """Count the model call that got the reply at that seq, and all later work that is not void already."""
    standing: list[pb.Recorded] = []
    async for recorded in log.link.events(log.task_id, 0, log.committed):
        if void_from := recorded.event.extension_recorded.workflow.steps_voided.from_seq:
            standing = standing[: _place_of_call(standing, void_from)]
        elif recorded.seq < reply_seq and recorded.event.HasField("model_called"):
            standing = [recorded]
        else:
            standing.append(recorded)
    meter = Meter()
    for recorded in standing:
        work.count(recorded.event, meter)


def _place_of_call(events: list[pb.Recorded], reply_seq: int) -> int:
    calls = (at for at, each in enumerate(events) if each.event.HasField("model_called"))
    return max((at for at in calls if events[at].seq < reply_seq), default=0)
