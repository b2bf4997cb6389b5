"""The console's timeline and waves."""

import io
import re
from collections import Counter
from pathlib import Path

import pytest
from playwright.sync_api import expect

from noeta_client import codec
from noeta_client import v1 as pb
from tests.support.stores import CALLED, blocked, ended, finished, of_run, replied
from tests.support.timelines import log_of, started
from tests.web.console.app import MARKUP, SHOWN_MARKUP
from tests.web.console.driving import press, press_tab, show
from tests.web.console.reviewing import expect_verdict

pytestmark = pytest.mark.long
APP = Path(__file__).with_name("progress_app.py")


def import_log(site, task_id, log):
    site.client.import_file(io.BytesIO(b"\n".join(map(codec.encode, log))), task_id=task_id)


def open_tab(page, site, task_id, name):
    show(page, site, task_id)
    press_tab(page, name)


def test_the_totals_cover_a_long_log_and_count_parallel_calls_once(page, site):
    """It has a wait for a runner, a tool of 115 s, four parallel calls, a crash and 300 quick replies."""
    four = "abcd"
    appends = {
        20: [CALLED],
        22: [replied(calls=["slow"]), started("slow", MARKUP)],
        137: [finished("slow"), CALLED],
        140: [replied(calls=four), *(started(each, "look_up") for each in four)],
        150: [*map(finished, four), CALLED],
        200: [pb.Event(model_called={"model": "m", "attempt": 2})],
        **{200 + step: [replied(), CALLED] for step in range(1, 300)},
        500: [replied(), ended()],
    }
    log = log_of(appends, start=1.8e9)
    log[1].transitions.extend(
        pb.Transition(kind=kind, at=1.8e9 + at)
        for kind, at in ((pb.TRANSITION_KIND_READY, 0), (pb.TRANSITION_KIND_CLAIMED, 20))
    )
    next(each for each in log if each.event.model_called.attempt == 2).transitions.extend(
        pb.Transition(kind=kind, at=1.8e9 + at)
        for kind, at in ((pb.TRANSITION_KIND_LOST, 153), (pb.TRANSITION_KIND_CLAIMED, 200))
    )
    import_log(site, "long", log)
    open_tab(page, site, "long", "Timeline")
    expect(page.get_by_role("heading", name="8 min 20 s in all")).to_be_visible()
    parts = ["Model5 min 8 s61.6%", "Tools and steps2 min 5 s25.0%", "Waiting for a runner20.0 s4.0%"]
    expect(page.locator(".part")).to_have_text([*parts, "Outage: runner lost47.0 s9.4%"])
    expect(page.locator(".timeline .shares .tool")).to_have_attribute("style", re.compile("width: 25%"))
    expect(page.locator(".span")).to_have_count(200)

    press(page, "Earlier")
    expect(page.locator(".timeline").last).to_contain_text("1 to 110 of 310")
    expect(page.locator(".span", has_text="1 min 55 s")).to_contain_text(SHOWN_MARKUP)
    expect(page.locator(".span", has_text="look_up")).to_have_text(
        ["look_up10.0 s", *["look_up10.0 sin parallel"] * 3]
    )
    page.reload()
    expect(page.locator(".timeline").last).to_contain_text("1 to 110 of 310")

    written = page.evaluate(
        "(all) => import('./assets/core/format.js').then(({ duration }) => all.map(duration))",
        [0.85, 0.9996, 12.34, 59.96, 115, 3599.7, 7503, 90061],
    )
    assert written == [
        *("850 ms", "1.0 s", "12.3 s", "1 min", "1 min 55 s", "1 h", "2 h 5 min 3 s", "1 d 1 h 1 min 1 s")
    ]


def test_time_with_no_runner_says_so_and_a_crash_is_an_outage(page, site):
    open_tab(page, site, site.client.create("stalled", "Hello", queue="nights"), "Timeline")
    expect(page.locator(".part")).to_have_text([re.compile(r"Waiting for a runner.*100\.0%")])

    task_id = site.client.create("stalled", "Hello")
    open_tab(page, site, task_id, "Timeline")
    expect(page.locator(".span").last).to_contain_text("stalling")
    site.process.kill()
    site.start()
    expect(page.locator(".span")).to_contain_text(["stalling", "Outage: runner lost", "stalling"])
    expect(page.locator(".part", has_text="Outage")).to_be_visible()
    site.client.cancel(task_id)


def test_a_wave_that_fails_early_shows_its_finished_tasks_as_finished(page, site):
    run_id = site.client.run("fails_early", "Go").task_id
    children = site.client.tasks(parent_id=run_id, limit=None)
    ends = Counter(site.client.wait(child.id).status for child in children)
    assert ends["failed"] == 1
    open_tab(page, site, run_id, "Waves")
    expect(page.locator(".wave header")).to_contain_text(f"{ends['done']} of 300 done")
    for state, count in (ends | Counter(unstarted=300 - len(children))).items():
        expect(page.locator(f".cells .{state}")).to_have_count(count)
    expect(page.locator(".failures li")).to_have_text([re.compile("Task 6.*5 bad.*Invoice 5 has no total")])

    page.goto(f"{site.url}/#/tasks?parent_id={run_id}&status=failed")
    expect(page.locator("td.name")).to_contain_text(f"child of {run_id[:13]}")
    expect(page.locator("td.name")).not_to_contain_text("↳")
    page.get_by_role("link", name=run_id[:13]).click()
    expect(page.locator(".task-head")).to_contain_text(run_id)


def test_every_failure_of_a_wave_is_listed_and_every_task_has_a_cell(page, site):
    run_id = site.client.create("collects", "Go")
    open_tab(page, site, run_id, "Waves")
    site.client.wait(run_id)
    expect(page.locator(".wave .legend span")).to_have_text(["681 done", "19 failed"])
    expect(page.locator(".cells a[href]")).to_have_count(700)
    expect(page.locator(".failures li", has_text="has no total")).to_have_count(19)
    last = page.locator(".failures li", has_text="Invoice 699 has no total")
    last.get_by_role("link", name="Task 700").click()
    expect(page.locator(".task-head")).to_contain_text("699 bad")


def test_a_wave_of_ten_thousand_is_summarised_and_many_waves_are_paged(page, site):
    attempts = [{"index": index, "child_id": f"c{index}"} for index in range(10_000)]
    settled = [
        of_run(wave_task_settled={"call": 1, "attempt": each, "status": status})
        for status, some in ((pb.TASK_STATUS_DONE, attempts[:50]), (pb.TASK_STATUS_FAILED, attempts[-120:]))
        for each in some
    ]
    planned = [
        of_run(wave_planned={"call": call, "name": f"wave {call}", "size": 1}) for call in range(2, 31)
    ]
    big = of_run(wave_planned={"call": 1, "name": "big", "size": 10_000})
    dispatched = of_run(wave_dispatched={"call": 1, "attempts": attempts})
    import_log(site, "big", log_of({1: [big, dispatched, *settled, *planned]}))
    open_tab(page, site, "big", "Waves")
    wave = page.locator(".wave").first
    expect(wave.locator(".legend span")).to_have_text(["50 done", "120 failed", "9,830 in progress"])
    expect(wave.locator(".cells button")).to_have_count(1000)
    wave.get_by_title("Tasks 9,991 to 10,000: 10 failed").click()
    expect(wave.get_by_title("Task 10,000: failed")).to_have_attribute("href", "#/tasks/c9999")
    press(page, "Show more failures (20 left)")
    expect(wave.locator(".failures li")).to_have_count(120)

    press(page, "Later")
    expect(page.locator(".wave header strong")).to_have_text([f"wave {call}" for call in range(21, 31)])
    page.get_by_label("Only waves with failures").check()
    expect(page.locator(".wave header strong")).to_have_text(["big"])


def test_interleaved_waves_and_resuming_a_blocked_run(page, site):
    attempt = {"index": 0, "child_id": "kid"}
    events = [
        pb.Event(task_created={"agent": "unhosted"}),
        of_run(wave_planned={"call": 1, "name": "first", "size": 1}),
        of_run(wave_planned={"call": 2, "name": "second", "size": 1}),
        of_run(wave_task_settled={"call": 1, "attempt": attempt, "status": pb.TASK_STATUS_DONE}),
        blocked(message=MARKUP),
    ]
    log = [codec.encode(pb.Recorded(seq=seq, at=seq, event=event)) for seq, event in enumerate(events, 1)]
    site.client.import_file(io.BytesIO(b"\n".join(log)), task_id="stuck")
    show(page, site, "stuck")
    expect(page.locator(".task-head .badge")).to_have_text("blocked")
    press_tab(page, "Waves")
    expect(page.locator(".wave header")).to_contain_text(["1 of 1 done", "0 of 1 done"])

    page.goto(f"{site.url}/#/inbox")
    card = page.locator(".request", has_text="unhosted")
    expect(card).to_contain_text(SHOWN_MARKUP)
    press(page, "Reuse")
    expect_verdict(card, "Resumed with the recorded result")
    assert b'"choice":"reuse"' in b"".join(site.client.export("stuck"))
