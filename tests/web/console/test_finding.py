"""Finding tasks, and acting on all that were found."""

import re

import pytest
from playwright.sync_api import expect

from tests.web.console.driving import press, show

pytestmark = pytest.mark.long

PHONE = {"viewport": {"width": 390, "height": 800}, "has_touch": True, "is_mobile": True}


def idle(site, text=None, **labels):
    """A task that no runner takes."""
    return site.client.create("counter", text, queue="unserved", labels=labels)


def visit(page, site, query):
    page.goto(f"{site.url}/#/tasks?{query}")


def expect_rows(page, ids):
    expect(page.locator("tbody .tags small")).to_have_text(ids)


def test_each_filter_finds_its_tasks_and_outlasts_a_reload(page, site):
    kettle = site.client.run(
        "counter", "Where is my kettle?", labels={"case": "find", "who": "a&b=c"}
    ).task_id
    failed = site.client.create("broken", "Where is my toaster?", labels={"case": "find"})
    site.client.wait(failed)
    queued = idle(site, "A new kettle", case="find")
    page.get_by_label("Label").fill("case=find")
    page.keyboard.press("Enter")
    expect_rows(page, [queued, failed, kettle])
    expect(page.locator("tbody tr", has_text=failed)).to_contain_text("turn failed")

    for control, choose, undo, wanted in [
        ("Search", lambda it: it.fill("KETTLE"), lambda it: it.clear(), [queued, kettle]),
        ("Search", lambda it: it.fill(failed[:13]), lambda it: it.clear(), [failed]),
        ("Agent", lambda it: it.fill("broken"), lambda it: it.clear(), [failed]),
        (
            "Version",
            lambda it: it.fill(site.client.get(kettle).version),
            lambda it: it.clear(),
            [failed, kettle],
        ),
        ("Status", lambda it: it.select_option("ready"), lambda it: it.select_option(""), [queued]),
        ("Last turn failed", lambda it: it.check(), lambda it: it.uncheck(), [failed]),
        ("Blocked", lambda it: it.check(), lambda it: it.uncheck(), []),
    ]:
        choose(page.get_by_label(control, exact=True))
        expect_rows(page, wanted)
        undo(page.get_by_label(control, exact=True))
        expect_rows(page, [queued, failed, kettle])

    page.get_by_label("Created").select_option("Last 7 days")
    expect(page).to_have_url(re.compile("since=7d"))
    page.get_by_role("link", name="who=a&b=c").click()
    expect_rows(page, [kettle])
    page.reload()
    expect_rows(page, [kettle])
    expect(page.get_by_label("Created")).to_have_value("7d")
    press(page, "Remove who=a&b=c")
    expect_rows(page, [queued, failed, kettle])

    visit(page, site, f"label=case=find&since={site.client.get(failed).created_at - 1e-6}&utm_source=x")
    expect_rows(page, [queued, failed])
    page.get_by_label("From").fill("2001-01-01T00:00")
    expect_rows(page, [queued, failed, kettle])
    page.get_by_label("Before").fill("2002-01-01T00:00")
    expect(page.get_by_text("No task matches")).to_be_visible()

    for query, message in {
        "status=asleep": "“asleep” for status",
        "since=soon": "“soon” for since",
        "blocked=maybe": "must be true or false",
        "label=case": "as key=value",
        "since=9&until=5": "must start before it ends",
        "page_token=x": "damaged page_token",
    }.items():
        visit(page, site, query)
        expect(page.locator(".listing > .problem")).to_contain_text(message)
        expect(page.get_by_role("button", name="Cancel all…")).to_be_disabled()


def test_spent_budgets_and_dismissed_failures_can_be_listed_but_not_acted_on(page, site):
    labels = {"case": "lists"}
    spent = site.client.run("looper", "Go", config={"budget": {"tokens": 1}}, labels=labels).task_id
    failed = site.client.run("broken", "Fail", labels=labels).task_id
    visit(page, site, "label=case=lists&over_budget=true")
    expect_rows(page, [spent])
    expect(page.locator("tbody .badge")).to_have_text("budget spent")
    expect(page.get_by_role("button", name="Cancel all…")).to_be_disabled()

    show(page, site, failed)
    press(page, "Dismiss")
    expect(page.get_by_role("button", name="Dismiss", exact=True)).to_have_count(0)
    visit(page, site, "label=case=lists&undismissed=true")
    expect_rows(page, [spent])
    expect(page.get_by_role("button", name="Retry all…")).to_be_disabled()
    page.get_by_label("Hide dismissed").uncheck()
    expect_rows(page, [failed, spent])
    expect(page.get_by_role("button", name="Retry all…")).to_be_enabled()


def test_the_address_holds_the_page(page, page_of, site):
    oldest, *rest = [idle(site, case="pages") for _ in range(101)]
    visit(page, site, "label=case=pages")
    expect_rows(page, rest[:49:-1])
    far_down = page.locator("tbody tr", has_text=rest[55])
    far_down.locator("a.item").click()
    expect(page.locator(".task-head")).to_contain_text(rest[55])
    page.go_back()
    expect(far_down).to_be_in_viewport()
    press(page, "Next page")
    expect_rows(page, rest[49::-1])
    press(page, "Next page")
    expect_rows(page, [oldest])
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".task-head")).to_contain_text(oldest)
    page.go_back()
    expect_rows(page, [oldest])

    viewer = page_of("viewer", "read")
    viewer.goto(f"{page.url}&utm_source=x")
    expect_rows(viewer, [oldest])
    expect(viewer.locator(".pager")).to_contain_text("Page 3")
    expect(viewer.get_by_role("button", name=re.compile("all…"))).to_have_count(0)
    press(viewer, "Previous page")
    expect_rows(viewer, rest[49::-1])

    page.goto(f"{page.url}&status=done")
    expect(page.get_by_text("Nothing is left on this page")).to_be_visible()
    page.get_by_label("Status").select_option("waiting")
    expect_rows(page, rest[:49:-1])

    # The work takes three calls, and the second is lost.
    page.route(re.compile(f"/bulk/cancel.*id={rest[0]}"), lambda route: route.abort())
    press(page, "Cancel all…")
    press(page, "Cancel 101 tasks")
    report = page.get_by_role("dialog", name="Cancelled 50 of 101 tasks")
    expect(report).to_contain_text("What happened to 50 tasks is not known")
    expect(report).to_contain_text("1 task not tried")


def test_a_bulk_action_touches_only_the_tasks_that_it_counted(page, page_of, site):
    def run(agent, text=None):
        return site.client.create(agent, text, labels={"case": "bulk"})

    later, counted, dropped = run("broken"), run("broken", "One"), run("broken", "Two")
    for task_id in (counted, dropped):
        site.client.wait(task_id)
    clerk = page_of("clerk")
    expect(clerk.get_by_role("button", name="Retry all…")).to_be_disabled()
    expect(clerk.get_by_role("button", name="Delete all…")).to_have_count(0)
    visit(clerk, site, "label=case=bulk")
    expect_rows(clerk, [dropped, counted, later])
    press(clerk, "Retry all…")
    expect(clerk.get_by_role("dialog", name="Retry 2 tasks?")).to_contain_text("Label: case=bulk")

    site.client.send(later, "Three")
    site.client.cancel(dropped)
    for task_id in (later, dropped):
        site.client.wait(task_id)
    press(clerk, "Retry 2 tasks")
    expect(clerk.get_by_role("dialog", name="Retried 1 of 2 tasks")).to_contain_text("1 task had changed")
    site.client.wait(counted)
    tries = [
        sum(each.event.HasField("input_taken") for each in site.client.events(id)) for id in (counted, later)
    ]
    assert tries == [2, 1]

    # The filter is widened while the count is on its way.
    counts = []
    visit(page, site, "label=case=bulk&text=one")
    expect_rows(page, [counted])
    page.route(re.compile("dry_run"), lambda route: counts.append(route), times=1)
    with page.expect_request(re.compile("dry_run")):
        press(page, "Cancel all…")
    page.get_by_label("Search").clear()
    expect_rows(page, [dropped, counted, later])
    counts[0].continue_()
    press(page, "Cancel 1 task")
    expect(page.get_by_role("dialog", name="Cancelled 1 of 1 task")).to_be_visible()
    press(page, "Close")
    site.client.wait(counted)

    press(page, "Delete all…")
    press(page, "Go back")
    press(page, "Delete all…")
    press(page, "Delete 2 tasks")
    press(page, "Close")
    expect_rows(page, [later])


def test_a_bulk_action_names_the_tasks_that_the_store_refused(page, site):
    refused = site.client.run("guarded", "Hello", labels={"case": "refused"}).task_id
    visit(page, site, "label=case=refused")
    expect_rows(page, [refused])
    press(page, "Retry all…")
    press(page, "Retry 1 task")
    report = page.get_by_role("dialog", name="Retried 0 of 1 task")
    expect(report.get_by_role("listitem")).to_contain_text([f"{refused} cannot be retried: a plugin refused"])


def test_no_row_moves_under_the_pointer(page, site):
    aimed, above = (
        idle(site, "Aimed at", case="steady"),
        site.client.create("broken", labels={"case": "steady"}),
    )
    visit(page, site, "label=case=steady")
    expect_rows(page, [above, aimed])
    page.get_by_role("link", name="Aimed at").hover()
    # The failure would add a line to the row above.
    site.client.send(above, "Fail")
    site.client.wait(above)
    new = idle(site, "Newer", case="steady")
    expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    expect(page.locator(".task-head")).to_contain_text(aimed)

    page.go_back()
    page.get_by_role("link", name="Aimed at").hover()
    newest = idle(site, case="steady")
    expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
    page.mouse.move(0, 0)
    expect_rows(page, [newest, new, above, aimed])


def test_a_phone_shows_whole_titles_and_keeps_a_new_tasks_draft(page_of, site):
    title = "Refund the second of the two kettles in order 1182"
    page = page_of("traveller", **PHONE)
    press(page, "New task")
    dialog = page.get_by_role("dialog")
    dialog.get_by_label("Agent").select_option("counter")
    dialog.get_by_label("First message").fill(title)
    dialog.get_by_label("Labels").fill("case")
    press(page, "Create")
    expect(dialog).to_contain_text("Write the label “case” as key=value")
    dialog.get_by_label("Labels").fill(f"case = phone\nnote={'long' * 50}")
    page.reload()
    press(page, "New task")
    expect(dialog.get_by_label("Agent")).to_have_value("counter")
    press(page, "Create")
    expect(page.locator(".task-head")).to_be_visible()
    press(page, "New task")
    expect(dialog.get_by_label("First message")).to_be_empty()
    press(page, "Close")

    visit(page, site, "label=case=phone")
    expect(page.get_by_role("link", name=title)).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    # A finger gives no warning, so a new row always waits to be asked for.
    idle(site, case="phone")
    page.get_by_role("button", name="Show 1 new").tap()
    expect(page.locator("tbody tr")).to_have_count(2)
