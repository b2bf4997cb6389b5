"""What a transaction has to announce. Nobody is told until its commit is durable."""

from noeta_client import v1 as pb
from noeta_server.store.txn.rows import TaskRow
from noeta_server.store.txn.wakeups import Appended, Follower, Wakeups
from noeta_server.telemetry import metrics
from noeta_server.telemetry.readings import Grant


class Outbox:
    """Its dicts and sets are keyed by task key."""

    def __init__(self, written: dict[int, TaskRow]) -> None:
        """`written` is where the write buffer lists the task rows that it has inserted or updated."""
        self._changed = written
        # Some task became ready, so waiting claims are worth trying.
        self.readied = False
        # Followers that start to follow a task with this commit.
        self.followers: list[tuple[Follower, TaskRow]] = []
        self.appended: dict[int, list[Appended]] = {}
        # The outcome of each task whose log now ends with Waiting or TaskEnded.
        self.closings: dict[int, pb.Outcome] = {}
        # Claimed tasks that have new inbox items, which their runners must hear of.
        self.posted: dict[int, TaskRow] = {}
        self.took_input: set[int] = set()
        self.grants: list[Grant] = []

    def measure(self, seconds: float) -> None:
        """Count the commit, which took this long, in the metrics."""
        if metrics.meters and self._changed:
            metrics.meters.committed(len(self._changed), seconds, self.grants)

    def announce(self, wakeups: Wakeups) -> None:
        """Tell followers, runners and other stores what was committed."""
        for follower, task in self.followers:
            wakeups.attach(follower, (task.namespace, task.id))
            self._changed[task.key] = task
        if wakeups.relay is not None:
            wakeups.relay(self._changed.values(), self.posted.values(), self.readied)
        for task in self.posted.values():
            wakeups.tell_holder(task)
        if wakeups.followers:
            for key, task in self._changed.items():
                appended = self.appended.get(key, ())
                wakeups.tell_followers(task, appended, self.closings.get(key), key in self.took_input)
