"""Which version a task waits for and why, in words for an operator."""

import shlex

from noeta_server.store.tasks.placement.eligibility import Fleet
from noeta_server.store.txn.rows import TaskRow, ids_in


def start_runner(task: TaskRow) -> str:
    return "noeta runner APP" + ("" if task.queue == "default" else f" --queue {shlex.quote(task.queue)}")


def no_taker(fleet: Fleet, task: TaskRow) -> tuple[str, str] | None:
    """If its version is why no live runner may take the task, describe that and give the remedy."""
    own = task.agent_version
    if task.pinned:
        return (
            f"It is pinned to version {own}, and no runner of it is alive on the queue {task.queue!r}.",
            f"{start_runner(task)} with version {own}, or for other code: noeta fork {shlex.quote(task.id)}",
        )
    live = _live_versions(fleet, task)
    if not live:
        return None
    wanted = f"version {own}" if own else "another version"
    untried = live - set(ids_in(task.blocked_by or ""))
    then = f"After two leases with none, {'another version may take it' if untried else 'it is blocked'}."
    text = f"It waits for {wanted}, which has no live runner.{_reason(fleet, task, live)} {then}"
    return text, f"{start_runner(task)} with {wanted}, or wait"


def only_takers(fleet: Fleet, task: TaskRow) -> str:
    """A sentence or two to add for a queued task, if some live version may not take it."""
    barred = {version for version in _live_versions(fleet, task) if not fleet.allows(task, version)}
    if not barred:
        return ""
    wanted = {host.versions[task.agent] for host in fleet.takers(task)}
    return f" It waits for version {_either(wanted)}.{_reason(fleet, task, barred)}"


def while_blocked(fleet: Fleet, task: TaskRow) -> str:
    """Sentences to add for a blocked task: who has blocked it, and who may not try."""
    blockers = set(ids_in(task.blocked_by or ""))
    tried = f" Versions that have blocked it: {', '.join(sorted(blockers))}." if blockers else ""
    if (own := task.agent_version) and own not in blockers and not task.pinned:
        tried += f" It goes on by itself if its own version, {own}, is deployed again."
    barred = {each for each in _live_versions(fleet, task) - blockers if not fleet.allows(task, each)}
    return tried + (_reason(fleet, task, barred) if barred or task.pinned else "")


def _reason(fleet: Fleet, task: TaskRow, barred: set[str]) -> str:
    if task.pinned:
        return f" It is pinned to version {task.agent_version}."
    blockers = _blockers(task) & barred
    older = {version for version in barred - blockers if fleet.is_older(task, version)}
    text = f" It cannot go to {_either(blockers)}, which blocked it." if blockers else ""
    if older:
        text += f" It does not go back from {task.agent_version} to the older {_either(older)}"
        text += " until two leases after the last newer runner has stopped."
    return text


def _live_versions(fleet: Fleet, task: TaskRow) -> set[str]:
    return {host.versions[task.agent] for host in fleet.live if host.serves(task)}


def _blockers(task: TaskRow) -> set[str]:
    return set(ids_in((task.blocked_by or "") + (task.once_blocked_by or "")))


def _either(versions: set[str]) -> str:
    return " or ".join(sorted(versions))
