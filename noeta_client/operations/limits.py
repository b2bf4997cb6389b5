"""Operations on the limits of models and agents. Each is safe to resend."""

import warnings
from collections.abc import Sequence

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.operations import reads
from noeta_client.transport.session import Session, Steps


def set_limit(
    session: Session,
    *,
    model: str | None = None,
    agent: str | None = None,
    per: str | None = None,
    tpm: float | None = None,
    rpm: float | None = None,
    concurrency: int | None = None,
) -> Steps[pb.Limit]:
    """Limit a model or an agent across all runners. A cap that is left out stays, and 0 removes one.

    It warns of a name or a label that seems misspelt.
    """
    caps = {"tpm": _whole(tpm), "rpm": _whole(rpm), "concurrency": concurrency}
    request = from_builtins({"model": model, "agent": agent, "per": per, **caps}, pb.SetLimitRequest)
    limit: pb.Limit = (yield from session.call(session.limits.SetLimit, lambda: request)).limit
    agents = yield from reads.agents(session)
    recent = (yield from reads.tasks(session)) if per else []
    for doubt in doubts([limit], agents, recent):
        warnings.warn(doubt, stacklevel=1)
    return limit


def _whole(cap: float | None) -> float | None:
    return int(cap) if isinstance(cap, float) and cap.is_integer() else cap


def doubts(found: Sequence[pb.Limit], agents: Sequence[pb.AgentInfo], recent: Sequence[pb.Task]) -> list[str]:
    """Say which names seem misspelt. None is refused, as it may be a fallback or not yet deployed."""
    said, keys = [], {key for task in recent for key in task.labels}
    for limit in found:
        known = {each.model if limit.model else each.name for each in agents} - {""}
        name, used = limit.model or limit.agent, any(use.calls or use.running for use in limit.use)
        if known and name not in known and not used:
            what = "the first model of any agent" if limit.model else "a registered agent"
            said.append(f"{name} is not {what}; those are {', '.join(sorted(known))}")
        if limit.per and keys and limit.per not in keys:
            said.append(
                f"no recent task has the label {limit.per}, and tasks that lack it share one allowance; "
                f"letter case counts, and their labels are {', '.join(sorted(keys))}"
            )
    return list(dict.fromkeys(said))


def limits(session: Session) -> Steps[list[pb.Limit]]:
    """Every limit, with its present use."""
    return list((yield from session.call(session.limits.ListLimits, pb.ListLimitsRequest)).limits)


def delete_limit(
    session: Session, *, model: str | None = None, agent: str | None = None, per: str | None = None
) -> Steps[bool]:
    """Remove a limit, and return whether there was one. The tasks that waited for it go on."""
    request = from_builtins({"model": model, "agent": agent, "per": per}, pb.DeleteLimitRequest)
    return bool((yield from session.call(session.limits.DeleteLimit, lambda: request)).existed)
