"""A timeline's parts add up to the whole, whatever the log holds."""

import random
from collections import Counter

import pytest

from noeta_client import v1 as pb
from noeta_client.codec.enums import enum_word
from noeta_server.kernel.agent import journal
from noeta_server.kernel.task import events
from noeta_server.kernel.timeline.fold import Timeline
from noeta_server.kernel.timeline.spans import KEPT_SPANS
from tests.support.stores import CALLED, asking, blocked, ended, finished, of_run, replied, say, turn_over
from tests.support.timelines import CREATED, log_of, seconds_by_kind, started

BEGAN = journal.record("began", "langgraph")
RAISED = journal.record("result", journal.Entry("model/2", raised=journal.Raised("m", "Error", "No")))


def taken(at, **body):
    return pb.Event(input_taken={"items": [{"seq": 1, "at": at, "body": body or {"message": say("hi")}}]})


def report(log, now=0):
    timeline = Timeline()
    timeline.feed(log)
    return timeline.report(now, held=False, spans=KEPT_SPANS)


def any_event(rng, at):
    call, soon = rng.randrange(4), at + rng.uniform(-2, 9)
    return rng.choice(
        [
            pb.Event(model_called={"model": "m", "attempt": rng.randint(1, 2)}),
            replied(),
            started(f"c{call}"),
            finished(f"c{call}"),
            events.outcome_unknown(f"c{call}", "its runner stopped while it ran"),
            of_run(step_started={"name": "step", "call": call, "attempt": rng.randint(1, 2)}),
            of_run(step_finished={"call": call}),
            events.core(retry={"until": soon, "call_id": rng.choice(["", f"c{call}"])}),
            events.core(spent={"model": "small"}),
            pb.Event(waiting={"on": rng.randrange(7), "until": rng.choice([None, soon]), "detail_json": "["}),
            taken(at - rng.uniform(0, 5)),
            rng.choice([blocked(), BEGAN, RAISED, events.turn_failed("llm_error", "No"), pb.Event()]),
        ]
    )


@pytest.mark.parametrize("seed", range(8))
def test_the_parts_and_the_spans_add_up_to_the_whole_at_every_event(seed):
    rng, start = random.Random(seed), 1.8e9
    at = latest = start
    log, polled = [pb.Recorded(seq=1, at=at, event=CREATED)], Timeline()
    for seq in range(2, 80):
        # Events share an append, and now and then the clock is set back.
        at += rng.choice([0, 0, rng.random() / 100, rng.uniform(0, 9), rng.uniform(-1, 1)])
        moves = [{"kind": rng.randrange(6), "at": at - rng.uniform(-1, 6)} for _ in range(rng.randrange(3))]
        event = any_event(rng, at) if seq < 79 else ended()
        log.append(pb.Recorded(seq=seq, at=at, event=event, transitions=moves if seed % 2 else []))
        if at == log[-2].at:
            continue
        polled.feed(log[polled.seq : -1])
        latest = max(each.at for each in log[:-1])
        found = polled.report(latest + 3, log[-1].transitions, held=rng.random() < 0.5, spans=1000)
        assert sum(part.ms for part in found.parts) == found.total_ms == round((latest + 3 - start) * 1000)
        counted = Counter()
        for span in found.spans:
            assert span.counted_ms <= span.ms <= found.total_ms - span.start_ms
            counted[span.kind] += span.counted_ms
        assert +counted == {part.kind: part.ms for part in found.parts}
    polled.feed(log[polled.seq :])
    whole = report(log, now=at + 1000)
    assert polled.report(at + 5, held=False, spans=1000) == whole
    assert sum(part.ms for part in whole.parts) == round((max(latest, at) - start) * 1000)
    assert not any(span.open for span in whole.spans)


STEP = {"name": "pay", "call": 1}
AGAIN = pb.Event(model_called={"model": "m", "attempt": 2})
CRASHED = events.outcome_unknown("a", "its runner stopped while it ran")
SLEEP = pb.Event(waiting={"on": pb.WAIT_ON_TIMER, "until": 8, "detail_json": '{"sleep":7}'})
RETRY_WAIT = pb.Event(waiting={"on": pb.WAIT_ON_TIMER, "until": 8})
BUDGET = pb.Event(waiting={"on": pb.WAIT_ON_EXTERNAL, "detail_json": '{"reason":"budget"}'})
SIGNAL = pb.Event(waiting={"on": pb.WAIT_ON_EXTERNAL, "detail_json": '{"signal":"go"}'})


@pytest.mark.parametrize(
    ("appends", "expected"),
    [
        ({1: [CALLED], 7: [AGAIN], 10: [replied()]}, {"outage": 6, "model": 3}),
        ({1: [CALLED], 7: [events.core(retry={}), AGAIN], 10: [replied()]}, {"model": 9}),
        (
            {1: [CALLED], 2: [events.core(retry={"delay": 5})], 8: [AGAIN]},
            {"model": 3, "backoff": 5, "runner": 1},
        ),
        ({1: [started("a")], 10: [CRASHED]}, {"outage": 9}),
        ({1: [started("a")], 10: [events.outcome_unknown("a", "it timed out")]}, {"tool": 9}),
        (
            {1: [of_run(step_started=STEP)], 6: [of_run(step_started=STEP | {"attempt": 2})]},
            {"outage": 5, "tool": 4},
        ),
        (
            {
                1: [of_run(step_started=STEP), asking("r")],
                4: [of_run(step_finished={"call": 1}), asking("r")],
            },
            {"tool": 3, "person": 6},
        ),
        ({1: [asking("r")], 10: [taken(7, answer={})]}, {"person": 6, "queue": 3}),
        ({1: [turn_over()], 10: [taken(7)]}, {"idle": 6, "queue": 3}),
        ({1: [blocked()], 10: [taken(2), taken(7, resume={})]}, {"blocked": 6, "queue": 3}),
        ({1: [SLEEP]}, {"timer": 7, "queue": 2}),
        ({1: [RETRY_WAIT]}, {"backoff": 7, "queue": 2}),
        ({1: [BUDGET]}, {"limit": 9}),
        ({1: [SIGNAL]}, {"signal": 9}),
        ({1: [pb.Event(waiting={"on": pb.WAIT_ON_CHILDREN})]}, {"children": 9}),
        ({1: [], 10: [events.core(spent={"model": "small"})]}, {"model": 9}),
        (
            {1: [BEGAN, CALLED, CALLED], 3: [replied(), started("a")], 5: [RAISED], 10: [finished("a")]},
            {"model": 4, "tool": 5},
        ),
    ],
)
def test_a_log_with_no_transitions_is_read_from_its_events(appends, expected):
    """Each log waits a second for its first runner, and ends at the tenth."""
    appends = appends | {1: [taken(0), *appends[1]], 10: [*appends.get(10, []), ended()]}
    assert seconds_by_kind(report(log_of(appends))) == Counter(expected) + Counter(queue=1)


@pytest.mark.long
def test_spans_past_the_limit_stay_in_the_totals():
    last = KEPT_SPANS + 50
    found = report(log_of({at: [replied(), CALLED] for at in range(1, last)}), now=last)
    assert seconds_by_kind(found) == {"idle": 1, "model": last - 1}
    assert (found.span_count, found.oldest_span, found.spans[0].number) == (last, 51, 51)
    assert (enum_word(pb.TimeKind, found.spans[-1].kind), found.spans[-1].open) == ("model", True)
