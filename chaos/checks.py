"""The promises. Each check yields one line for each time that its promise was broken."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import pairwise

from chaos import unknowns
from chaos.evidence import Evidence, is_restart_limit
from chaos.journal import Entry
from chaos.load import digest
from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server.kernel.task.check import check_log

ENDED = (pb.TASK_STATUS_DONE, pb.TASK_STATUS_FAILED, pb.TASK_STATUS_CANCELLED)
_MODEL_CALL = "a model call"


def entries_of(entries: list[Entry], kind: str) -> list[Entry]:
    return [entry for entry in entries if entry["kind"] == kind]


def lost_writes(seen: Evidence) -> Iterator[str]:
    for entry in entries_of(seen.acknowledged, "create"):
        if entry["task"] not in seen.tasks or seen.tasks[entry["task"]].title != entry["name"]:
            yield f"the task of job {entry['name']} is gone"
    events = {(task_id, each.seq): digest(each) for task_id, log in seen.logs.items() for each in log}
    for entry in entries_of(seen.acknowledged, "event"):
        if events.get((entry["task"], entry["seq"])) != entry["digest"]:
            yield f"{entry['task']}: event {entry['seq']} is not what a watcher was sent"
    items = defaultdict(list)
    for task_id, log in seen.logs.items():
        items[task_id] = [item for each in log for item in each.event.input_taken.items]
    for task_id, item in seen.unread:
        if seen.tasks[task_id].status not in ENDED:
            items[task_id].append(item)
    for entry in entries_of(seen.acknowledged, "post"):
        mark = entry["mark"].encode()
        places = [item.seq for item in items[entry["task"]] if mark in item.body.SerializeToString()]
        if places != [entry["seq"]]:
            yield f"{entry['task']}: post {entry['seq']} is in the inbox at {places}"


def repeated_creates(seen: Evidence) -> Iterator[str]:
    for name, count in Counter(task.title for task in seen.tasks.values() if task.title).items():
        if count > 1:
            yield f"job {name} has {count} tasks"


def broken_logs(seen: Evidence) -> Iterator[str]:
    for problem in seen.problems:
        yield f"{problem.task_id}: verify: {problem.rule}: {problem.detail}"
    for task_id, log in seen.logs.items():
        for violation in check_log(log):
            yield f"{task_id}: {violation.rule}: {violation.detail}"


def stale_appends(seen: Evidence) -> Iterator[str]:
    """The store stamps an append with the task's epoch, so one from a lost claim would bear its successor's.

    It shows as a result under a later epoch than its start, since a new holder starts the work again.
    """
    for task_id, log in seen.logs.items():
        epochs = seen.epochs[task_id]
        for before, after in pairwise(epochs):
            if after < before:
                yield f"{task_id}: an append of epoch {after} follows one of epoch {before}"
        started: dict[str, int] = {}
        for seq, name, is_result in _work(seen.tasks[task_id].title, log):
            epoch = epochs[seq - 1]
            if not is_result:
                started[name] = epoch
            elif started.get(name) != epoch:
                yield f"{task_id}: {name} started in epoch {started.get(name)}, and ended in {epoch}"


def repeated_effects(seen: Evidence) -> Iterator[str]:
    for name, count in Counter(entry["name"] for entry in entries_of(seen.effects, "unsafe")).items():
        if count > 1:
            yield f"the unsafe effect {name} happened {count} times"
    keys: dict[str, str] = {}
    for entry in entries_of(seen.effects, "safe"):
        if keys.setdefault(entry["name"], entry["key"]) != entry["key"]:
            yield f"{entry['name']} ran again with another idempotency key"


def unrecorded_effects(seen: Evidence) -> Iterator[str]:
    """Each effect has its own start in the log, and each success in the log had its effect."""
    starts: Counter[str] = Counter()
    effects = Counter(entry["name"] for entry in seen.effects)
    for task_id, log in seen.logs.items():
        for _, name, succeeded in _work(seen.tasks[task_id].title, log):
            starts[name] += not succeeded
            if succeeded and name != _MODEL_CALL and not effects[name]:
                yield f"{task_id}: the log says that {name} succeeded, but it never happened"
    for name, count in effects.items():
        if count > starts[name]:
            yield f"{name} happened {count} times, but the log has {starts[name]} starts"


def _work(job: str, log: list[pb.Recorded]) -> Iterator[tuple[int, str, bool]]:
    """The seq and name of each start (False) and success (True) of a model call, tool or step."""
    calls = set()
    for recorded in log:
        seq, event = recorded.seq, recorded.event
        call, result = event.tool_started.call, event.tool_finished.result
        record = event.extension_recorded.workflow
        if event.HasField("model_called") or event.HasField("model_replied"):
            yield seq, _MODEL_CALL, event.HasField("model_replied")
        elif call.name and call.name != "delegate":
            calls.add(call.id)
            yield seq, json.loads(call.input_json)["name"], False
        elif result.call_id in calls and not result.is_error:
            yield seq, text_of(result.content), True
        elif record.HasField("step_started"):
            yield seq, f"{job}/{record.step_started.name}", False
        elif record.HasField("step_finished") and not record.step_finished.error:
            yield seq, json.loads(record.step_finished.result_json), True


def needless_unknowns(seen: Evidence) -> Iterator[str]:
    for call, verdict in unknowns.verdicts(seen):
        if verdict not in unknowns.EXCUSES:
            yield f"{call}: {verdict}"


def stuck_tasks(seen: Evidence) -> Iterator[str]:
    for task in seen.tasks.values():
        if task.status not in ENDED:
            yield f"{task.id} ({task.title}) is still {pb.TaskStatus.Name(task.status)}"
    for entry in entries_of(seen.acknowledged, "unfinished"):
        yield f"the client of job {entry['name']} is still waiting"


def wrong_endings(seen: Evidence) -> Iterator[str]:
    for task in seen.tasks.values():
        if task.status not in ENDED:
            continue
        if task.status == pb.TASK_STATUS_CANCELLED:
            right = not task.parent_id and task.agent in ("chat", "quitter")
        else:
            right = task.status == pb.TASK_STATUS_DONE and task.answer == f"finished {task.title}"
        if not right:
            yield f"{task.id} ({task.title}): {pb.TaskStatus.Name(task.status)} {task.error or task.answer}"


def client_errors(seen: Evidence) -> Iterator[str]:
    for entry in entries_of(seen.acknowledged, "error"):
        yield f"job {entry['name']}: {entry['error']}"


CHECKS = {
    "acknowledged writes lost": lost_writes,
    "tasks created twice": repeated_creates,
    "gaps and other faults in logs": broken_logs,
    "stale appends": stale_appends,
    "unsafe effects repeated": repeated_effects,
    "effects that differ from the log": unrecorded_effects,
    "outcomes unknown without cause": needless_unknowns,
    "tasks stuck": stuck_tasks,
    "wrong endings": wrong_endings,
    "errors that reached a client": client_errors,
}


def totals(seen: Evidence) -> dict[str, int]:
    tasks, safe = seen.tasks.values(), entries_of(seen.effects, "safe")
    verdicts = Counter(verdict for _, verdict in unknowns.verdicts(seen))
    return {
        "tasks": len(tasks),
        "tasks done": sum(task.status == pb.TASK_STATUS_DONE for task in tasks),
        "tasks cancelled": sum(task.status == pb.TASK_STATUS_CANCELLED for task in tasks),
        "blocks at the restart limit": sum(
            is_restart_limit(each) for log in seen.logs.values() for each in log
        ),
        "events": sum(map(len, seen.logs.values())),
        "creates acknowledged": len(entries_of(seen.acknowledged, "create")),
        "posts acknowledged": len(entries_of(seen.acknowledged, "post")),
        "events sent to watchers": len(entries_of(seen.acknowledged, "event")),
        "unsafe effects": len(entries_of(seen.effects, "unsafe")),
        "retry-safe effects": len(safe),
        "retry-safe effects that were repeats": len(safe) - len({entry["name"] for entry in safe}),
        "outcomes reported as unknown": sum(task.unknown_outcomes for task in tasks),
        **{f"unknown because {excuse}": verdicts[excuse] for excuse in unknowns.EXCUSES},
    }
