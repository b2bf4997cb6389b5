from types import SimpleNamespace

from noeta_server.kernel.task.state import TaskState
from noeta_server.runner import pickup
from noeta_server.runner.program import LoadedTask
from noeta_server.runner.snapshots import MIN_EVENTS


def test_a_runner_forgets_a_short_log_that_never_came_back_and_keeps_a_long_one(monkeypatch):
    cache, forgotten = pickup.Pickup(link=None), []

    def keep(task_id, events, at):
        monkeypatch.setattr(pickup, "monotonic", lambda: at)
        memory = SimpleNamespace(size=0, close=lambda: forgotten.append(task_id))
        cache.keep(LoadedTask(TaskState(task_id, seq=events), memory=memory))

    keep("long", MIN_EVENTS + 1, at=0)
    keep("short", MIN_EVENTS, at=0)
    keep("recent", 5, at=20)
    assert forgotten == []
    keep("newest", 5, at=40)
    assert forgotten == ["short"]
