"""The promises of a deploy run. Each check yields one line for each time that its promise was broken."""

from collections import Counter
from collections.abc import Iterator

from chaos import checks
from chaos.checks import entries_of
from chaos.evidence import Evidence
from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word

_BLOCKING = ("blocks", "stays_blocked")
_EFFECTS = {"desk": ("0", "1", "2"), "order": ("pay", "ship")}


def skipped_effects(seen: Evidence) -> Iterator[str]:
    """A job may lack an effect only if it reports an unknown outcome for it."""
    happened = {entry["name"] for entry in seen.effects}
    for task in seen.tasks.values():
        missing = {f"{task.title}/{name}" for name in _EFFECTS[task.agent]} - happened
        if task.status == pb.TASK_STATUS_DONE and len(missing) > task.unknown_outcomes:
            yield f"{task.id} is done without {', '.join(sorted(missing))}"


def failed_tasks(seen: Evidence) -> Iterator[str]:
    for task in seen.tasks.values():
        right = task.status == pb.TASK_STATUS_DONE and task.answer == f"finished {task.title}"
        if task.status in checks.ENDED and not right:
            yield f"{task.id} ({task.title}): {pb.TaskStatus.Name(task.status)} {task.error or task.answer}"


def _foretold(seen: Evidence) -> Iterator[tuple[str, bool, bool]]:
    """For each task that stood still through a deploy: a name, if it was to block, and if it did."""
    for number, deploy in enumerate(entries_of(seen.acknowledged, "deploy"), 1):
        for task_id, verdict in deploy["verdicts"].items():
            name = f"{task_id} at deploy {number} ({deploy['version']}), with the verdict {verdict}"
            yield name, verdict in _BLOCKING, task_id in deploy["blocked"]


def surprises(seen: Evidence) -> Iterator[str]:
    return (name for name, foretold, blocked in _foretold(seen) if blocked and not foretold)


def false_alarms(seen: Evidence) -> Iterator[str]:
    return (name for name, foretold, blocked in _foretold(seen) if foretold and not blocked)


def wrong_exit_codes(seen: Evidence) -> Iterator[str]:
    for number, deploy in enumerate(entries_of(seen.acknowledged, "deploy"), 1):
        if deploy["exit_code"] != bool(deploy["listed"]):
            yield f"check {number} listed {deploy['listed']} blocks, and exited with {deploy['exit_code']}"


def unsettled_deploys(seen: Evidence) -> Iterator[str]:
    for entry in entries_of(seen.acknowledged, "unsettled"):
        yield f"tasks were still to be run {entry['seconds']} s after a deploy of {entry['version']}"


CHECKS = {
    "acknowledged writes lost": checks.lost_writes,
    "gaps and other faults in logs": checks.broken_logs,
    "unsafe effects repeated": checks.repeated_effects,
    "effects skipped": skipped_effects,
    "tasks failed": failed_tasks,
    "tasks stuck": checks.stuck_tasks,
    "deploys that left tasks with no runner": unsettled_deploys,
    "blocks that were not foretold": surprises,
    "foretold blocks that did not come": false_alarms,
    "wrong exit codes": wrong_exit_codes,
    "errors that reached a client": checks.client_errors,
}


def totals(seen: Evidence) -> dict[str, int]:
    tasks, events = seen.tasks.values(), [each.event for log in seen.logs.values() for each in log]
    deploys = entries_of(seen.acknowledged, "deploy")
    verdicts = Counter(verdict for deploy in deploys for verdict in deploy["verdicts"].values())
    causes = Counter(event.waiting.blocked.cause for event in events if event.waiting.HasField("blocked"))
    return {
        "tasks": len(tasks),
        "tasks done": sum(task.status == pb.TASK_STATUS_DONE for task in tasks),
        "events": len(events),
        "unsafe effects": len(seen.effects),
        "outcomes reported as unknown": sum(task.unknown_outcomes for task in tasks),
        **{f"blocks by {enum_word(pb.BlockCause, cause)}": n for cause, n in sorted(causes.items())},
        "verdicts compared with what happened": verdicts.total(),
        **{f"verdicts of {verdict}": count for verdict, count in sorted(verdicts.items())},
    }
