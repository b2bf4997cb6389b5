"""The part of a fold that is the same for every program. A program's own fold calls these first."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec

from noeta_client import v1 as pb
from noeta_server.kernel.task.config import apply_signal
from noeta_server.kernel.task.scope import Scope, for_retry
from noeta_server.kernel.task.state import Child, DamagedLog, NewerLog, TaskState, Timer


def check_seq(state: TaskState, recorded: pb.Recorded) -> None:
    first = recorded.event.HasField("task_created")
    if recorded.seq != (1 if first else state.seq + 1) or not (first or state.seq):
        raise DamagedLog(f"event {recorded.seq} follows event {state.seq}")


def next_event(state: TaskState, event: pb.Event) -> str:
    """Count the event, and return the name of its type."""
    kind = event.WhichOneof("type")
    if kind is None:
        raise NewerLog(f"event {state.seq + 1} is of an unknown type")
    state.seq += 1
    return kind


def create(state: TaskState, created: pb.TaskCreated) -> None:
    """A fork is folded after its source, and keeps none of the source's place, children or timers."""
    own, inherited = state.own_scope.context_json, state.scope.context_json
    config = created.config
    if state.seq > 1:
        # A retry also keeps the settings that signals have changed, and the timers.
        retried, timers = created.HasField("retried_at"), state.timers
        config = state.config if retried else config
        reset(state, TaskState(state.task_id, seq=1))
        if retried:
            state.timers = {
                name: Timer(timer.at, timer.text, 0, for_retry(timer.scope)) for name, timer in timers.items()
            }
    state.created, state.config = created, config
    secrets_seq = 0 if created.has_secrets else None
    if created.first_id and created.history_from:
        # A retry goes on with the turn that failed, which may have had a context of its own.
        state.scope = Scope(inherited, secrets_seq)
        state.own_scope = state.scope if own == inherited else Scope(own)
    else:
        state.own_scope = state.scope = Scope(created.context_json or inherited, secrets_seq)


def reset(state: TaskState, fresh: TaskState) -> None:
    for field in msgspec.structs.fields(fresh):
        setattr(state, field.name, getattr(fresh, field.name))


def take(state: TaskState, taken: pb.InputTaken) -> Iterator[tuple[str, pb.InboxItem]]:
    """Yield each item with the name of its kind, once any cancel or change of config in it is applied."""
    for item in taken.items:
        if item.seq <= state.inbox_through:
            raise DamagedLog(f"inbox item {item.seq} is taken twice")
        state.inbox_through = item.seq
        body = item.body
        kind = body.WhichOneof("kind")
        if kind is None:
            raise NewerLog(f"inbox item {item.seq} is of an unknown kind")
        if kind == "cancel" and not body.cancel.turn_only and not (state.cancel and state.cancel.force):
            state.cancel = body.cancel
        elif kind == "external" and body.external.name == "config":
            state.config = apply_signal(state.config, body.external.data_json)
        yield kind, item
    state.inbox_through = taken.through


def wait(state: TaskState, waiting: pb.Waiting) -> None:
    state.blocked = waiting.blocked if waiting.HasField("blocked") else None


def end(state: TaskState, ended: pb.TaskEnded) -> None:
    state.ended = ended


def record(state: TaskState, recorded: pb.ExtensionRecorded) -> tuple[str, str, Any]:
    """Return the record's owner ("core", "workflow" or "plugin"), its kind and its message."""
    owner = recorded.WhichOneof("record")
    if owner == "plugin":
        return owner, recorded.plugin.kind, recorded.plugin
    kind = owner and (holder := getattr(recorded, owner)).WhichOneof("kind")
    if not (owner and kind):
        raise NewerLog(f"event {state.seq} is a record of an unknown kind")
    message = getattr(holder, kind)
    if owner == "core" and (handler := _CORE_HANDLERS.get(kind)):
        handler(state, message)
    return owner, kind, message


def _spawned(state: TaskState, spawned: pb.Spawned) -> None:
    state.spawns += len(spawned.children)
    for child in spawned.children:
        state.children[child.id] = Child(child.call_id, child.background, scope=state.scope)


def _timer(state: TaskState, timer: pb.Timer) -> None:
    state.timers[timer.name] = Timer(timer.at, timer.text, state.seq, state.scope)


def _timer_cleared(state: TaskState, cleared: pb.TimerCleared) -> None:
    state.timers.pop(cleared.name, None)


_CORE_HANDLERS: dict[str, Callable[[TaskState, Any], None]] = {
    "spawned": _spawned,
    "timer": _timer,
    "timer_cleared": _timer_cleared,
}
