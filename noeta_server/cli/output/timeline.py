"""Prints where a task's time went."""

from collections.abc import Iterator

from noeta_client import v1 as pb

_KINDS = {
    pb.TIME_KIND_MODEL: "model calls",
    pb.TIME_KIND_TOOL: "tools and steps",
    pb.TIME_KIND_RUNNER: "the runner's own work",
    pb.TIME_KIND_QUEUE: "waiting for a runner",
    pb.TIME_KIND_OUTAGE: "outage",
    pb.TIME_KIND_LIMIT: "waiting for a limit or budget",
    pb.TIME_KIND_BACKOFF: "waiting to try again",
    pb.TIME_KIND_PERSON: "waiting for a person",
    pb.TIME_KIND_CHILDREN: "waiting for children",
    pb.TIME_KIND_TIMER: "waiting for a timer",
    pb.TIME_KIND_SIGNAL: "waiting for a signal",
    pb.TIME_KIND_BLOCKED: "blocked",
    pb.TIME_KIND_IDLE: "idle",
}


def time_lines(timeline: pb.GetTimelineResponse) -> Iterator[str]:
    yield f"time: {_duration(timeline.total_ms)}{'' if timeline.ended else ' so far'}"
    width = max((len(_duration(part.ms)) for part in timeline.parts), default=0)
    for part in sorted(timeline.parts, key=lambda each: -each.ms):
        yield f"  {_duration(part.ms):>{width}}  {_KINDS.get(part.kind, 'other')}"


def _duration(ms: int) -> str:
    """Nothing is rounded, so that the lines add up."""
    words = []
    for unit, size in (("d", 86_400_000), ("h", 3_600_000), ("min", 60_000)):
        count, ms = divmod(ms, size)
        if count:
            words.append(f"{count} {unit}")
    return " ".join([*words, f"{ms // 1000}.{ms % 1000:03} s"])
