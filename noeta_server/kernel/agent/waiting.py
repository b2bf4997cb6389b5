"""The Waiting events that a task writes, and what falls due while it waits."""

from collections.abc import Iterable, Sequence

from noeta_client import v1 as pb
from noeta_client.contract.text import from_json, to_json
from noeta_server.kernel.agent.state import AgentState, ToolCall
from noeta_server.kernel.agent.steps import Verdict
from noeta_server.kernel.task.approvals import Approval, expiry
from noeta_server.kernel.task.waits import approval_detail, budget_detail, turn_detail


def for_input(state: AgentState, answer: str, failure: str, declined: Sequence[str] = ()) -> pb.Event:
    return _waiting(state, pb.WAIT_ON_INPUT, (), turn_detail(answer, failure, declined))


def for_children(state: AgentState) -> pb.Event:
    return _waiting(state, pb.WAIT_ON_CHILDREN, state.children, "")


def for_retry(state: AgentState, until: float) -> pb.Event:
    return _waiting(state, pb.WAIT_ON_TIMER, (), "", [until])


def for_budget(message: str) -> pb.Event:
    """It has no `until`: a timer could do nothing before the cap is raised."""
    return pb.Event(waiting=pb.Waiting(on=pb.WAIT_ON_EXTERNAL, detail_json=budget_detail(message)))


def for_approvals(state: AgentState, asked: Sequence[tuple[Verdict, Approval]]) -> pb.Event:
    detail = {v.use.id: approval_detail(v.use.name, approval, v.show) for v, approval in asked}
    ids = [approval.request_id for _, approval in asked]
    deadlines = [approval.deadline for _, approval in asked if approval.deadline is not None]
    return _waiting(state, pb.WAIT_ON_APPROVAL, ids, to_json(detail), deadlines)


def for_parked(state: AgentState, on: pb.WaitOn.ValueType) -> pb.Event:
    calls = parked_on(state, on)
    question = on == pb.WAIT_ON_QUESTION
    ids = [key for _, parked in calls for key in (parked.keys if question else live_children(state, parked))]
    label = {"on": "question" if question else "children"}
    detail = {call.id: from_json(parked.detail_json, {}) | label for call, parked in calls}
    return _waiting(state, on, ids, to_json(detail))


def parked_on(state: AgentState, on: pb.WaitOn.ValueType) -> list[tuple[ToolCall, pb.Parked]]:
    calls = state.history.calls.values()
    return [
        (call, call.parked) for call in calls if not call.finished and call.parked and call.parked.on == on
    ]


def live_children(state: AgentState, parked: pb.Parked) -> list[str]:
    return [id for id in parked.keys if (child := state.children.get(id)) and child.ended is None]


def _waiting(
    state: AgentState,
    on: pb.WaitOn.ValueType,
    ids: Iterable[str],
    detail: str,
    deadlines: Iterable[float] = (),
) -> pb.Event:
    until = min([*deadlines, *(timer.at for timer in state.timers.values())], default=None)
    return pb.Event(waiting=pb.Waiting(on=on, ids=ids, until=until, detail_json=detail))


def due_posts(state: AgentState, now: float) -> list[pb.NewPost]:
    """Firings of due timers, and denials of approvals whose deadline has passed."""
    posts = [
        pb.NewPost(
            task_id=state.task_id,
            body=pb.InboxBody(timer=pb.TimerFired(name=name, set_at_seq=timer.seq)),
            dedupe_key=f"timer:{name}:{timer.seq}",
        )
        for name, timer in state.timers.items()
        if timer.at <= now
    ]
    for call in state.history.calls.values():
        for approval in () if call.finished or call.inherited or call.starts else call.approvals[-1:]:
            if approval.is_overdue(now):
                posts.append(expiry(state.task_id, approval.request_id))
    return posts
