"""Operations on the limits of models and agents. Each is safe to resend."""

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.transport.session import Session, Steps


def set_limit(
    session: Session,
    *,
    model: str | None = None,
    agent: str | None = None,
    per: str | None = None,
    tpm: int | None = None,
    rpm: int | None = None,
    concurrency: int | None = None,
) -> Steps[pb.Limit]:
    """Limit a model or an agent across all runners. A cap that is left out stays, and 0 removes one."""
    caps = {"tpm": tpm, "rpm": rpm, "concurrency": concurrency}
    request = from_builtins({"model": model, "agent": agent, "per": per, **caps}, pb.SetLimitRequest)
    limit: pb.Limit = (yield from session.call(session.limits.SetLimit, lambda: request)).limit
    return limit


def limits(session: Session) -> Steps[list[pb.Limit]]:
    """Every limit, with its present use."""
    return list((yield from session.call(session.limits.ListLimits, pb.ListLimitsRequest)).limits)


def delete_limit(
    session: Session, *, model: str | None = None, agent: str | None = None, per: str | None = None
) -> Steps[bool]:
    """Remove a limit, and return whether there was one. The tasks that waited for it go on."""
    request = from_builtins({"model": model, "agent": agent, "per": per}, pb.DeleteLimitRequest)
    return bool((yield from session.call(session.limits.DeleteLimit, lambda: request)).existed)
