"""Operations on schedules. Each is safe to resend."""

from collections.abc import Mapping
from typing import Any

from noeta_client import v1 as pb
from noeta_client.codec import from_builtins
from noeta_client.operations import reads, requests
from noeta_client.operations.writes import Config
from noeta_client.transport.session import Session, Steps


def put_schedule(
    session: Session,
    name: str,
    cron: str,
    agent: str,
    text: str,
    *,
    time_zone: str = "UTC",
    config: Config | None = None,
    queue: str | None = None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
) -> Steps[pb.Schedule]:
    """Run an agent or a workflow at the times of a cron expression. Replaces any schedule of that name."""
    when = {"name": name, "cron": cron, "time_zone": time_zone}
    task = {"agent": agent, "text": text, "config": config, "queue": queue, "labels": labels}
    request = from_builtins(when | task | {"priority": priority}, pb.PutScheduleRequest)
    requests.check_size(request)
    return _changed(session, session.schedules.PutSchedule, request)


def schedules(session: Session, *, limit: int | None = None) -> Steps[list[pb.Schedule]]:
    """Every schedule, by name."""
    request = pb.ListSchedulesRequest()
    return reads.listed(session, session.schedules.ListSchedules, request, "schedules", limit)


def pause_schedule(session: Session, name: str) -> Steps[pb.Schedule]:
    """Stop a schedule from firing."""
    request = from_builtins({"name": name}, pb.PauseScheduleRequest)
    return _changed(session, session.schedules.PauseSchedule, request)


def resume_schedule(session: Session, name: str) -> Steps[pb.Schedule]:
    """Let a schedule fire again, from its next time on."""
    request = from_builtins({"name": name}, pb.ResumeScheduleRequest)
    return _changed(session, session.schedules.ResumeSchedule, request)


def delete_schedule(session: Session, name: str) -> Steps[bool]:
    """Remove a schedule, and return whether there was one. Its tasks go on."""
    request = from_builtins({"name": name}, pb.DeleteScheduleRequest)
    return bool((yield from session.call(session.schedules.DeleteSchedule, lambda: request)).existed)


def _changed(session: Session, method: Any, request: Any) -> Steps[pb.Schedule]:
    schedule: pb.Schedule = (yield from session.call(method, lambda: request)).schedule
    return schedule
