"""Why each unknown outcome is unknown, judged by what the run did and not by what the log says of it."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from chaos.app import overrun
from chaos.evidence import Evidence, is_restart_limit
from chaos.journal import Entry
from noeta_client import v1 as pb
from noeta_server.kernel.task.events import is_unknown

KILLED, FENCED = "its runner was killed", "its runner was fenced out"
CANCELLED, TIMED_OUT = "it was cancelled", "it timed out"
EXCUSES = (KILLED, FENCED, CANCELLED, TIMED_OUT)

# A runner renews three times a lease, so a lease may have only this share left when an outage begins.
_LEASE_LEFT = 2 / 3
# Timers and journals are not exact.
_SLACK_S = 0.1


class _Call(NamedTuple):
    name: str
    timeout: float | None
    # Each of its starts, and then the unknown result.
    events: list[pb.Recorded]


def verdicts(seen: Evidence) -> Iterator[tuple[str, str]]:
    """Each call whose outcome is unknown, with one of EXCUSES or else what was wrong."""
    sightings = defaultdict(list)
    for entry in seen.sightings:
        sightings[entry["task"]].append(entry)
    for task_id, log in seen.logs.items():
        trial = _Trial(seen, task_id, sightings[task_id])
        calls = list(_unknown_calls(seen.tasks[task_id].title, log))
        for call in calls:
            yield f"{task_id}: {call.name}", trial.verdict(call)
        # This keeps a kind of unknown outcome that this file cannot read from passing unjudged.
        if len(calls) < (counted := seen.tasks[task_id].unknown_outcomes):
            yield task_id, f"the store counts {counted} unknown outcomes, and the log shows {len(calls)}"


def _unknown_calls(job: str, log: list[pb.Recorded]) -> Iterator[_Call]:
    calls: dict[str, _Call] = {}
    step = ""
    for recorded in log:
        event, record = recorded.event, recorded.event.extension_recorded.workflow
        if event.HasField("tool_started"):
            use = event.tool_started.call
            name = json.loads(use.input_json).get("name", use.name)
            timeout = overrun.timeout if use.name == overrun.name else None
            calls.setdefault(use.id, _Call(name, timeout, [])).events.append(recorded)
        elif record.HasField("step_started"):
            step = f"{job}/{record.step_started.name}"
            calls.setdefault(step, _Call(step, None, [])).events.append(recorded)
        elif record.step_finished.unknown or is_unknown(event.tool_finished):
            key = event.tool_finished.result.call_id or step
            call = calls.get(key, _Call(key, None, []))
            yield call._replace(events=[*call.events, recorded])


class _Trial:
    """The evidence about one task."""

    def __init__(self, seen: Evidence, task_id: str, sightings: list[Entry]) -> None:
        self._seen, self._task_id, self._sightings = seen, task_id, sightings
        self._log, self._epochs = seen.logs[task_id], seen.epochs[task_id]

    def verdict(self, call: _Call) -> str:
        if len(call.events) < 2:
            return "it never started"
        start, result = call.events[-2:]
        between = self._log[start.seq : result.seq]
        if any(item.body.HasField("cancel") for each in between for item in each.event.input_taken.items):
            return CANCELLED
        if not self._claims_between(start, result):
            if call.timeout and result.at - start.at >= call.timeout - _SLACK_S:
                return TIMED_OUT
            return "the claim that started it gave up on it"
        # A retry-safe call is unknown only after several lost starts, and each of them needs an excuse.
        losses = [self._loss(call, start, after) for start, after in pairwise(call.events)]
        return next((loss for loss in losses if loss not in EXCUSES), losses[-1])

    def _claims_between(self, start: pb.Recorded, after: pb.Recorded) -> int:
        return self._epochs[after.seq - 1] - self._epochs[start.seq - 1]

    def _loss(self, call: _Call, start: pb.Recorded, after: pb.Recorded) -> str:
        """Why a start had no result by the time of `after`, which a later claim wrote."""
        process = self._starter(call, start, after)
        harms = [harm for harm in self._seen.harms if harm["at"] <= after.at]
        meanwhile = [harm for harm in harms if harm["until"] >= start.at - _SLACK_S]
        if process is None:
            # No hook runs before a call starts again, so a runner that was hit at once left no trace.
            if start is not call.events[0] and meanwhile:
                return KILLED if any(harm["kind"] == "killed" for harm in meanwhile) else FENCED
            return "no runner was seen to start it"
        if any(harm["kind"] == "killed" and harm["process"] == process for harm in harms):
            return KILLED
        outages = [harm for harm in harms if harm["kind"] == "away" and harm["process"] == process]
        back = self._end_of_outage(outages, start, after)
        if back is None:
            return f"{process} was alive, and was not kept from the store for long enough to lose its lease"
        # Another runner that was hit too may have claimed the task unseen, or been slow to write.
        rival_hit = any(harm["process"] != process for harm in meanwhile)
        taken = self._seen_elsewhere(process, start, after)
        if taken is None and not (rival_hit and self._claims_between(start, after) > 1):
            return f"{process} was kept from the store, but no other runner took the task"
        granted = self._seen.grants.get((self._task_id, self._epochs[start.seq - 1] + 1), math.inf)
        if taken is not None and min(taken, granted) > back + self._seen.lease and not rival_hit:
            return f"{process} had been back for over a lease when it lost the task"
        return FENCED

    def _starter(self, call: _Call, start: pb.Recorded, after: pb.Recorded) -> str | None:
        for entry in self._sightings:
            if entry.get("name") == call.name and start.at - _SLACK_S <= entry["at"] <= after.at:
                return entry["process"]
        holders = [each for each in self._sightings if each["kind"] == "holds" and each["at"] <= start.at]
        return holders[-1]["process"] if holders and start is call.events[0] else None

    def _end_of_outage(self, outages: list[Entry], start: pb.Recorded, after: pb.Recorded) -> float | None:
        """When the last outage ended that was long enough to cost the call its lease."""
        lease, spans = self._seen.lease, []
        for outage in sorted(outages, key=lambda outage: outage["at"]):
            # Two outages are one if no renewal need have fallen between them.
            if spans and outage["at"] - spans[-1][1] < lease * (1 - _LEASE_LEFT):
                spans[-1][1] = max(spans[-1][1], outage["until"])
            else:
                spans.append([outage["at"], outage["until"]])
        enough = lease * _LEASE_LEFT - _SLACK_S
        ends = [end for began, end in spans if end >= start.at and min(end, after.at) - began >= enough]
        return max(ends, default=None)

    def _seen_elsewhere(self, process: str, start: pb.Recorded, after: pb.Recorded) -> float | None:
        """When another runner, or the store itself, was first seen to have taken the task."""
        if block := next(filter(is_restart_limit, self._log[start.seq : after.seq]), None):
            return block.at
        # The new holder's hooks run before the event that follows its first one, and so does a tool
        # that it starts again.
        until = self._log[min(after.seq, len(self._log) - 1)].at
        others = [each["at"] for each in self._sightings if each["process"] != process]
        return min((at for at in others if start.at < at <= until), default=None)
