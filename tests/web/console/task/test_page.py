"""One task's page: its buttons, its queue, its calls, its forks and its address."""

import re
from collections import Counter

import pytest
from playwright.sync_api import expect

from noeta_client.contract.keys import derive
from tests.web.console.driving import press, press_tab, show
from tests.web.console.task import app

pytestmark = pytest.mark.long
APP = app.__file__


def let_pass(site, gate):
    (site.cluster.workspace / gate).touch()


def send(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    press(page, "Send")
    expect(page.get_by_label("Message", exact=True)).to_have_value("")


def said(page, place=".entries"):
    return page.locator(f"{place} :is(.user, .assistant):visible .body")


def test_create_watch_it_stream_stop_steer_and_cancel(page, site):
    expect(page).to_have_url(f"{site.url}/#/tasks")
    page.keyboard.press("n")
    page.get_by_role("dialog").get_by_label("Agent").select_option("rambler")
    page.get_by_label("First message").fill("Tell a story")
    page.keyboard.press("Control+Enter")
    expect(page.locator(".draft")).to_contain_text("and so on and so on")

    press(page, "Stop turn")
    expect(page.locator(".entries .assistant")).to_contain_text("and so on")
    expect(page.locator(".draft")).to_be_hidden()
    expect(page.locator(".entries")).to_contain_text("The turn was stopped")
    expect(page.get_by_role("button", name="Stop turn")).to_be_hidden()
    page.get_by_label("Message", exact=True).fill("Shorter")
    press(page, "Steer")
    expect(page.locator(".user", has_text="Shorter")).to_contain_text("steers")
    press(page, "Cancel task")
    press(page, "End the task")
    expect(page.locator(".task-head .badge")).to_have_text("cancelled")
    expect(page.locator(".composer")).to_be_hidden()


def test_whatever_ends_a_task_asks_first_and_keeps_its_text_once(page, site):
    for config, button in [({}, "Cancel task"), ({"one_shot": True}, "Stop turn")]:
        task_id = site.client.create("staller", "Once upon", config=config)
        show(page, site, task_id)
        expect(page.locator(".draft")).to_contain_text("Once upon")
        press(page, button)
        expect(page.get_by_role("dialog")).to_contain_text("ends for good")
        press(page, "Go back")
        assert site.client.get(task_id).unread == 0
        expect(page.locator(".task-head .badge")).to_have_text("running")

        press(page, button)
        press(page, "End the task")
        for _ in ("live", "reloaded"):
            expect(page.locator(".entries")).to_contain_text("Task cancelled")
            expect(page.locator(".assistant:visible .body")).to_have_text(["Once upon"])
            page.reload()

    show(page, site, site.client.create("ship", "never"))
    press(page, "Stop turn")
    expect(page.get_by_role("dialog")).to_contain_text("cancels the run")
    press(page, "End the task")
    expect(page.locator(".task-head")).to_contain_text("cancelled")


def test_an_idle_task_has_no_turn_to_stop(page, site):
    task_id = site.client.wait(site.client.create("counter", "One")).task_id
    show(page, site, task_id)
    site.client.cancel(task_id, turn_only=True)
    expect(page.locator(".entries .note .body")).to_have_text([re.compile("but none was running$")])
    expect(page.get_by_role("button", name="Stop turn")).to_be_hidden()


def test_a_message_is_queued_until_a_turn_takes_it(page, page_of, site):
    task_id = site.client.create("busy", "hold")
    show(page, site, task_id)
    expect(said(page)).to_have_text(["hold"])
    send(page, "And then?")
    viewer = page_of("auditor", "read")
    show(viewer, site, task_id)
    for each in (page, viewer):
        expect(said(each, ".queue")).to_have_text(["And then?"])
    expect(viewer.locator("main button:visible:not([role=tab])")).to_have_count(0)

    # The message is now in the log, and still waits for the turn to end.
    let_pass(site, "hold")
    expect(page.locator(".call .badge")).to_have_text("running")
    page.get_by_label("Message", exact=True).fill("Half a thought")
    page.reload()
    expect(page.get_by_label("Message", exact=True)).to_have_value("Half a thought")
    expect(said(page, ".queue")).to_have_text(["And then?"])
    expect(said(page)).to_have_text(["hold"])

    let_pass(site, "hold-tool")
    for each in (page, viewer):
        expect(said(each, ".conversation")).to_have_text(["hold", "Reply 1.", "And then?", "Reply 2."])
        expect(each.locator(".queued")).to_have_count(0)
    press_tab(viewer, "Events")
    expect(viewer.locator(".line").first).to_be_visible()
    expect(viewer.locator(".fork")).to_have_count(0)

    show(page, site, site.client.create("counter", "Anyone?", queue="unserved"))
    send(page, "Hello?")
    expect(said(page, ".queue")).to_have_text(["Anyone?", "Hello?"])
    expect(page.locator(".queue .badge")).to_have_text(["queued"] * 2)


@pytest.mark.parametrize(("agent", "prefix"), [("checker", ""), ("ship", "step-")])
def test_calls_that_run_at_once_each_have_their_own_state(page, site, agent, prefix):
    gates = [prefix + name for name in ("first", "second", "third-bad")]
    show(page, site, site.client.create(agent, " ".join(gates)))
    states = page.locator(".call .badge")
    expect(states).to_have_text(["running"] * 3)
    let_pass(site, gates[1])
    expect(states).to_have_text(["running", "done", "running"])
    let_pass(site, gates[2])
    expect(states).to_have_text(["running", "done", "error"])
    expect(page.locator(".call .result")).to_contain_text(["", f"**{gates[1]}** passed", "third-bad broke"])
    let_pass(site, gates[0])
    expect(states).to_have_text(["done", "done", "error"])


def test_an_edit_a_denial_and_labels_read_as_what_they_are(page, site):
    outcome = site.client.run("payer", "Pay", labels={"team": "finance"})
    task_id = outcome.task_id
    show(page, site, task_id)
    expect(page.locator(".call .badge")).to_have_text(["needs approval"])
    site.client.answer(task_id, outcome.pending[0].request_id, "allow", arguments={"cents": 300})
    site.client.answer(task_id, site.client.wait(task_id).pending[0].request_id, "deny")
    expect(page.locator(".call .badge")).to_have_text(["done", "denied"])
    expect(page.locator(".call .arguments").first).to_contain_text("300")
    expect(page.locator(".entries")).to_contain_text(
        re.compile(r'Approved with changes by \S+ {"cents":300}')
    )
    expect(page.locator("aside")).to_contain_text("team=finance")
    expect(page.locator("aside")).to_contain_text(site.client.get(task_id).version)


def test_a_fork_shows_what_it_inherits_up_to_the_chosen_step(page, site):
    source = site.client.wait(site.client.create("counter", "One")).task_id
    site.client.send(source, "Two")
    show(page, site, source)
    expect(said(page)).to_have_text(["One", "Reply 1.", "Two", "Reply 2."])
    page.locator(".entry", has_text="Reply 1.").get_by_role("button").click()
    page.get_by_label("First message").fill("Another two")
    press(page, "Fork")
    expect(said(page, ".inherited")).to_have_text(["One", "Reply 1."])
    expect(said(page)).to_have_text(["Another two", "Reply 2."])

    second = site.client.fork(page.url.rpartition("/")[2])
    site.client.cancel(source)
    site.client.wait(source)
    site.client.delete(source)
    show(page, site, second)
    expect(page.get_by_role("heading", level=1)).to_have_text("Another two")
    expect(said(page, ".inherited")).to_have_text(["One", "Reply 1.", "Another two", "Reply 2."])
    expect(said(page)).to_have_count(0)


def test_a_card_counts_its_tries_and_a_failure_is_told_once(page, site):
    outcome = site.client.run("puller", "Pull")
    show(page, site, outcome.task_id)
    expect(page.locator(".call .state")).to_contain_text("2 tries")
    failures = page.locator(".entries .failed .body")
    expect(failures).to_have_text([re.compile(r"The turn failed \(.+\): ."), "Task failed"])


def test_a_step_that_a_fork_starts_again_is_among_the_forks_own_entries(page, site):
    source = site.client.create("survey", "field")
    show(page, site, source)
    expect(page.locator(".call .badge")).to_have_text(["running"])
    fork = site.client.fork(source)
    let_pass(site, "field")
    show(page, site, fork)
    expect(page.locator(".inherited .call .state")).to_have_text("not finished")
    expect(page.locator(".entries .call .badge")).to_have_text(["done"])


def test_a_long_task_opens_at_its_end_and_so_does_its_fork(page, site):
    task_id = site.client.run("looper", "Go round").task_id
    for each in (task_id, site.client.fork(task_id)):
        show(page, site, each)
        expect(page.locator(".assistant:visible").last).to_be_in_viewport()
        expect(page.locator(".user")).to_have_count(0)
        page.get_by_role("button", name="Load earlier").click()
        expect(page.locator(".user")).to_contain_text("Go round")
        expect(page.locator(".call")).to_have_count(80)


def test_a_finished_runs_result_is_not_the_reply_to_its_forks_message(page, site):
    let_pass(site, "boxes")
    show(page, site, site.client.fork(site.client.run("ship", "boxes").task_id, "And crates?"))
    expect(page.locator(".entries")).to_contain_text("Task done")
    expect(page.locator(".entries")).to_contain_text("without reading the last message")
    expect(said(page)).to_have_text(["And crates?"])
    expect(said(page, ".inherited")).to_have_text(["boxes", "Shipped boxes."])


def test_the_address_holds_the_tab_and_takes_the_start_of_an_id(page, site):
    ids = {str(key): derive("default", str(key)) for key in range(17)}
    [(start, _)] = Counter(each[0] for each in ids.values()).most_common(1)
    task_id, _ = [site.client.create("counter", dedupe_key=key) for key in ids if ids[key][0] == start][:2]

    page.goto(f"{site.url}/#/tasks/{task_id[:12].upper()}?tab=events")
    expect(page).to_have_url(f"{site.url}/#/tasks/{task_id}?tab=events")
    expect(page.locator(".raw")).to_contain_text("TaskCreated")
    press_tab(page, "Tree")
    page.goto(f"{site.url}/#/tasks/{start}")
    expect(page.locator("main")).to_contain_text("Several tasks match")
    expect(page.get_by_role("link", name=task_id)).to_be_visible()
    page.go_back()
    expect(page.get_by_role("tab", selected=True)).to_have_text("Tree")
    page.goto(f"{site.url}/#/tasks/nothing")
    expect(page.locator("main")).to_contain_text("There is no such task")
