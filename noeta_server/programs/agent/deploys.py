"""What a runner does on meeting a task that other code has advanced. Nothing here writes or has an effect."""

from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.contract.text import clip
from noeta_server.kernel.agent.rerun import void_steps
from noeta_server.kernel.agent.state import AgentState, Phase, ToolCall
from noeta_server.kernel.task import events
from noeta_server.programs.agent.definition import LoadedAgent
from noeta_server.runner.stops import Blocked

_NAME_CHARS = 100


def on_pickup(state: AgentState, agent: LoadedAgent, unread: Sequence[pb.InboxItem] = ()) -> list[pb.Event]:
    """The events that bring a task up to date with this version of its agent.

    Raises Blocked if this version must not go on with it, and ValueError if a new task's prompt files
    cannot be read.
    """
    check_plugins(state)
    _check_framework(state, agent)
    if not state.started:
        return [agent.prompts_event(), agent.pins.event]
    recorded = state.history.pins or agent.pins.plugins
    changed = not agent.pins.match(recorded)
    if changed:
        _check_pinned_plugins(recorded, agent)
    if agent.unavailable:
        # Tools that are not known yet are neither gone nor changed.
        return []
    staged = []
    if agent.on_edit == "rerun" and state.cancel is None:
        staged = _rerun_if_edited(state, agent, same_tools=agent.pins.same_model_and_tools(recorded))
    # Only a framework's replay can tell whether it still has a tool.
    if not agent.framework and not any(event.extension_recorded.HasField("workflow") for event in staged):
        _check_tools(state, agent, unread, changed=changed)
    return [*staged, agent.pins.event] if changed else staged


def check_plugins(state: AgentState) -> None:
    """No hook may judge anything by a state that its plugin failed to fold."""
    if error := state.history.plugin_error:
        raise Blocked(pb.BLOCK_CAUSE_PLUGIN_ERROR, error)


def new_prompts(state: AgentState, agent: LoadedAgent) -> list[pb.Event]:
    """The record of the agent's prompts, if they differ from the task's."""
    try:
        event = agent.prompts_event()
    except ValueError as error:
        return [events.notice(f"The task keeps its prompts: {error}", "bad_prompt")]
    # A system prompt that comes from a function stands until that is next called.
    texts = {"system": state.history.prompts.get("system", ""), **event.extension_recorded.core.prompts.texts}
    return [events.core(prompts=pb.Prompts(texts=texts))] if texts != state.history.prompts else []


def _check_framework(state: AgentState, agent: LoadedAgent) -> None:
    """Each framework keeps a conversation in a form of its own, which no other can go on from."""
    history = state.history
    if history.journal is None and not history.replies:
        return
    before = history.journal.framework if history.journal else "Noeta"
    if before != (now := agent.framework.name if agent.framework else "Noeta"):
        message = (
            f"its conversation was held by {before}, and agent {agent.name!r} is written with {now}; "
            "host the two under different names"
        )
        raise Blocked(pb.BLOCK_CAUSE_PLUGIN_MISSING, message)


def _check_pinned_plugins(recorded: pb.Plugins, agent: LoadedAgent) -> None:
    """A task must not go on without a plugin that it relied on, which may have been a gate."""
    for pin in recorded.pins:
        if pin.source == "app" and pin.name not in agent.plugin_names:
            message = f"it has relied on the plugin {pin.name!r}, which agent {agent.name!r} no longer has"
            raise Blocked(pb.BLOCK_CAUSE_PLUGIN_MISSING, message)


def _rerun_if_edited(state: AgentState, agent: LoadedAgent, *, same_tools: bool) -> list[pb.Event]:
    prompts = new_prompts(state, agent)
    new_prompt = any(event.extension_recorded.core.HasField("prompts") for event in prompts)
    if same_tools and not new_prompt:
        return prompts
    read_only = {name for name, (_, tool) in agent.tools.items() if tool.read_only}
    reason = "the agent's prompt changed" if new_prompt else "the agent's tools or model changed"
    return [*void_steps(state, read_only, reason), *prompts]


def _check_tools(
    state: AgentState, agent: LoadedAgent, unread: Sequence[pb.InboxItem], *, changed: bool
) -> None:
    """An open call waits for its tool, since the model would take "no such tool" for the call's result."""
    for call in state.history.calls.values():
        if call.use.name in agent.tools or call.finished is not None or call.inherited:
            continue
        # If the tools are as they were and nothing has been done about the call, the model made the name up.
        existed = changed or call.starts or call.approvals
        if existed and not _is_called_off(state, call, unread):
            name = clip(call.use.name, _NAME_CHARS)
            message = (
                f"it has an open call to the tool {name!r}, which agent {agent.name!r} no longer has; "
                f"bring the tool back, or give its successor aliases=[{name!r}]"
            )
            raise Blocked(pb.BLOCK_CAUSE_TOOL_MISSING, message)


def _is_called_off(state: AgentState, call: ToolCall, unread: Sequence[pb.InboxItem]) -> bool:
    """Whether a stop, a cancel or a denial means that the call will not run in any case."""
    if state.cancel is not None or (state.turn.stopping and state.turn.phase is Phase.OPEN):
        return True
    denied = {item.body.answer.request_id for item in unread if item.body.answer.decision == pb.DECISION_DENY}
    return any(item.body.HasField("cancel") for item in unread) or any(
        approval.request_id in denied or approval.declined for approval in call.approvals
    )
