"""What was seen from outside the store, and whether the logs agree with it."""

from collections import Counter

from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost, from_failure
from noeta_server.kernel.task.events import is_unknown
from tests.support.logs import names

_INTENTS = {"ModelCalled", "ToolStarted", "core/spawned"}


class Facts:
    def __init__(self):
        # Only what was acknowledged.
        self.appends, self.posts, self.claims = [], [], []
        self.runners = []
        # Each run of a tool, as its task and its call.
        self.effects = []
        # How often each fault and each hard case came up.
        self.seen = Counter()
        # The first detail of each broken rule.
        self.broken = {}
        self._unsafe = set()

    def broke(self, rule, detail):
        self.broken.setdefault(rule, detail)

    def appended(self, entry, result):
        if not result.HasField("failure"):
            self.appends.append((entry, result))
            self.seen[pb.Withheld.Name(result.withheld)] += 1
        elif not isinstance(refusal := from_failure(result.failure), ClaimLost):
            self.broke("append_refused", f"task {entry.task_id}: {refusal}")

    def ran(self, task_id, use, unsafe):
        self.effects.append((task_id, use))
        self.seen[use.name] += 1
        if unsafe:
            if (task_id, use.id) in self._unsafe:
                self.broke("unsafe_effect_twice", f"task {task_id} ran {use.id} again")
            self._unsafe.add((task_id, use.id))

    def check(self, task, log):
        """`log` is the task's events, once everything has finished."""
        items = [item for event in log for item in event.input_taken.items]
        self.seen.update(item.body.WhichOneof("kind") for item in items)
        self.seen["expired approval"] += sum(item.by == "deadline" for item in items)
        self.seen["unknown outcome"] += sum(is_unknown(event.tool_finished) for event in log)
        for rule, detail in (
            *self._check_appends(task, log),
            *self._check_posts(task, log, items),
            *self._check_effects(task, log, items),
        ):
            self.broke(rule, f"task {task.id}: {detail}")

    def _check_appends(self, task, log):
        claims = [claim for claim in self.claims if claim.task_id == task.id]
        for entry, result in self.appends:
            if entry.task_id != task.id:
                continue
            written = [*entry.results, *(() if result.withheld else entry.intent)]
            if log[entry.after_seq : result.last_seq] != written:
                yield "append_misplaced", f"what follows event {entry.after_seq} is not what was acknowledged"
            if any(later.epoch > entry.epoch and later.last_seq < result.last_seq for later in claims):
                yield "stale_write", f"epoch {entry.epoch} wrote event {result.last_seq} after a takeover"

    def _check_posts(self, task, log, items):
        said = [item.body.message.message.content[0].text for item in items if item.body.HasField("message")]
        if len(set(said)) < len(said):
            yield "post_twice", f"it took {said}"
        for body, accepted in self.posts:
            if accepted.task_id != task.id:
                continue
            seq = accepted.inbox_seq
            # Only failing or being cancelled may leave items unread.
            if seq <= len(items):
                if items[seq - 1].body != body:
                    yield "post_lost", f"item {seq} is not what was acknowledged"
            elif task.status == pb.TASK_STATUS_DONE:
                yield "done_over_unread", f"it never took item {seq}"
            if body.HasField("cancel"):
                yield from _check_cancel(task, log, body.cancel, accepted)

    def _check_effects(self, task, log, items):
        started = Counter(event.tool_started.call.id for event in log)
        answers = [item.body.answer for item in items]
        allowed = {answer.request_id for answer in answers if answer.decision == pb.DECISION_ALLOW}
        for use in (use for task_id, use in self.effects if task_id == task.id):
            started[use.id] -= 1
            if started[use.id] < 0:
                yield "effect_without_intent", f"{use.id} ran more often than it started"
            if use.name == "gated" and use.id not in allowed:
                yield "effect_without_approval", f"nobody allowed {use.id}"


def _check_cancel(task, log, cancel, accepted):
    """A stop holds until the task takes it, and a cancel for good."""
    for seq, (event, name) in enumerate(zip(log, names(log), strict=True), 1):
        if cancel.turn_only and event.input_taken.through >= accepted.inbox_seq:
            break
        if seq > accepted.after_seq and name in _INTENTS:
            yield "intent_after_cancel", f"event {seq}, {name}, follows a cancel at {accepted.after_seq}"
    if not cancel.turn_only and task.status == pb.TASK_STATUS_DONE:
        yield "done_after_cancel", f"it was cancelled at event {accepted.after_seq}"
