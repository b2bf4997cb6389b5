"""The inbox when an edit is refused, a replay conflicts or failures pile up, and on a phone."""

import signal

import pytest
from playwright.sync_api import expect

from tests.web.console import reviewing
from tests.web.console.driving import press
from tests.web.console.reviewing import card_of, click, expect_verdict, nudge, open_inbox

pytestmark = pytest.mark.long
APP = reviewing.APP


def test_a_refused_edit_is_not_left_looking_approved(page, site):
    client = site.client
    # The request that asks again joins the end of the queue, past the cards that are shown.
    edited, *others = (client.run("payer", "Go").task_id for _ in range(22))
    open_inbox(page, "?show=requests")
    first, second = (card_of(page, edited).nth(place) for place in range(2))

    def approve_with(card, count):
        click(card, "Edit arguments")
        editor = card.locator("textarea")
        editor.fill(editor.input_value().replace('"10": 1', f'"10": {count}'))
        click(card, "Approve with changes")

    expect(first.locator(".context dt")).to_have_text(["User", "Model"])
    approve_with(first, '"lots"')
    expect_verdict(first, "The changes were refused")
    click(first, "Go to the new card")
    expect(second).to_be_focused()
    expect(second).to_contain_text("Expected `int`")
    approve_with(second, 7)
    expect_verdict(second, "Approved with changes")
    assert client.wait(edited).answer == "Settled."
    for task_id in others:
        client.cancel(task_id)
    nudge(page)
    expect(page.locator(".request:not([data-decided])")).to_have_count(0)
    expect(second).to_have_attribute("data-decided", "good")


def test_a_conflict_is_reused_or_run_again(page, site):
    client, price = site.client, site.cluster.workspace / "price"
    price.write_text("100")
    reused, rerun = runs = [client.create("repriced", "Go") for _ in range(2)]
    for task_id in runs:
        next(each for each in client.watch(task_id) if each.event.HasField("waiting"))
    site.process.signal(signal.SIGTERM)
    site.process.wait()
    price.write_text("200")
    site.start()
    for task_id in runs:
        client.signal(task_id, "go", None)
        assert client.wait(task_id).blocked
    open_inbox(page, "?show=blocked")
    click(card_of(page, reused), "Reuse")
    expect_verdict(card_of(page, reused), "Resumed with the recorded result")
    click(card_of(page, rerun), "Run again")
    press(page, "Go back")
    assert client.wait(rerun).blocked
    click(card_of(page, rerun), "Run again")
    press(page, "Run it")
    expect_verdict(card_of(page, rerun), "Resumed with the new call")
    assert [client.wait(task_id).answer for task_id in runs] == ["100", "200"]


def test_dismiss_all_asks_first_and_takes_only_what_it_counted(page, page_of, site):
    client = site.client
    failed = [client.run("flaky", "Go").task_id for _ in range(23)]
    auditor = open_inbox(page_of("auditor", "read"), "?show=failures")
    expect(auditor.locator(".request")).to_have_count(20)
    expect(auditor.get_by_role("button", name="Dismiss all…")).to_have_count(0)

    open_inbox(page, "?show=failures")
    press(page, "Dismiss all…")
    expect(page.get_by_role("button", name="Go back")).to_be_focused()
    later = client.run("flaky", "Go").task_id
    client.delete(failed[0])
    page.get_by_role("dialog").get_by_label("Note").fill("Last year")
    press(page, "Dismiss 23 failed tasks")
    expect(page.get_by_role("dialog")).to_have_count(0)
    expect(card_of(page, failed[-1]).locator(".verdict")).to_contain_text("Last year")
    assert [task.id for task in client.tasks(statuses=["failed"], undismissed=True)] == [later]

    assert site.cluster.run("dismiss", later[:10], "--note", "By hand").returncode == 0
    expect_verdict(card_of(page, later), "By hand")


def test_the_whole_bar_fits_a_phone(page):
    for width in (390, 700, 961):
        page.set_viewport_size({"width": width, "height": 800})
        for name in ("Tasks", "Runners", "Schedules", "Sign out", "New task", "admin"):
            expect(page.locator("#top").get_by_text(name, exact=True)).to_be_in_viewport(ratio=0.99)
