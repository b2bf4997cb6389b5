"""Deciding in the console's inbox, with two reviewers at once."""

import json
import re
import signal

import pytest
from playwright.sync_api import expect

from tests.web.console import reviewing
from tests.web.console.driving import press, show
from tests.web.console.reviewing import (
    BOXES,
    answers_in,
    card_of,
    click,
    expect_verdict,
    held_back,
    nudge,
    open_inbox,
)

pytestmark = pytest.mark.long
APP = reviewing.APP
TALL = {"viewport": {"width": 1280, "height": 2600}}


@pytest.fixture(autouse=True)
def no_requests_left(site):
    yield
    for request in site.client.pending():
        site.client.cancel(request.task_id)
        site.client.wait(request.task_id)


def ask(site, agent="payer", **options):
    return site.client.run(agent, "Refund my order", **options).task_id


def test_no_card_moves_and_each_says_what_became_of_it(page_of, site):
    decided, cancelled, raced, agreed, unread = [ask(site, labels={"shop": "north"}) for _ in range(5)]
    finance, support = open_inbox(page_of("finance", **TALL)), open_inbox(page_of("support"))
    first = card_of(finance, decided)
    expect(first.locator(".context dd")).to_have_text(
        ["shop=north", "Refund my order", "The parcel was lost."]
    )
    exact = '{ "order": 9223372036854775809, "lines": { "10": 1, "2": 3 }, "memo": "a⟨U+202E⟩b" }'
    expect(first.locator(".arguments")).to_have_text(exact)
    expect(finance.locator(".request")).to_have_count(5)
    before = finance.locator(".request").evaluate_all(BOXES)
    card_of(finance, cancelled).get_by_label("Note").focus()
    first.get_by_role("button", name="Approve").hover()

    card_of(support, decided).get_by_label("Note").fill("Paid twice")
    click(card_of(support, decided), "Deny")
    site.client.cancel(cancelled, reason="A test order")
    later = ask(site)
    nudge(finance)
    expect_verdict(first, re.compile("^Denied by support at .*: Paid twice"))
    expect_verdict(card_of(finance, cancelled), "Withdrawn: the task was cancelled by admin")
    finance.keyboard.type("trs")
    expect(finance).to_have_url(re.compile("#/inbox$"))
    finance.mouse.down()
    finance.mouse.up()

    with held_back(finance):
        for task_id, theirs, verdict in [(raced, "Deny", "Denied"), (agreed, "Approve", "Approved")]:
            click(card_of(support, task_id), theirs)
            expect_verdict(card_of(support, task_id), re.compile(f"^{verdict} by support"))
            click(card_of(finance, task_id), "Approve")
            expect_verdict(card_of(finance, task_id), f"Your decision did not count. {verdict} by support")
    expect(card_of(finance, later)).to_be_visible()
    assert finance.locator(".request").evaluate_all(BOXES)[:5] == before
    assert [request.task_id for request in site.client.pending()] == [unread, later]

    # The next card's Approve comes to rest where the pointer is.
    first.locator("footer").hover(position={"x": 30, "y": 22})
    finance.get_by_role("button", name="Clear decided").press("Enter")
    expect(finance.locator(".request")).to_have_count(2)
    finance.mouse.down()
    finance.mouse.up()
    expect(card_of(finance, unread)).to_contain_text("Nothing was sent")
    assert len(site.client.pending()) == 2


def test_an_expired_card_stays_and_a_decision_is_named_with_no_runner(page, site):
    runner = site.cluster.runner(APP, "--queue", "spare")
    expiring = site.client.create("payer", "Refund", queue="spare", config={"approval_timeout": 3600})
    [request] = site.client.wait(expiring).pending
    runner.signal(signal.SIGTERM)
    runner.wait()
    expect(card_of(open_inbox(page), expiring)).to_contain_text("expires in")
    site.client.answer(expiring, request.request_id, "allow")
    nudge(page)
    expect_verdict(card_of(page, expiring), "Approved by admin")

    # The page is shown the request as it stood before its deadline, however soon that passed.
    expired = site.client.create("payer", "Refund", config={"approval_timeout": 0.01, "one_shot": True})
    for _ in site.client.watch(expired):
        pass
    [denial] = answers_in(site.client, expired)
    stale = {"task_id": expired, "request_id": denial.body.answer.request_id, "on": "approval", "input": {}}
    page.route("**/v1/pending?page_size=*", lambda route: route.fulfill(json={"requests": [stale]}))
    nudge(page)
    expect(card_of(page, expired)).to_be_visible()
    page.unroute_all()
    nudge(page)
    expect_verdict(card_of(page, expired), "Expired")


def test_cards_hold_still_on_a_tasks_page_as_its_conversation_grows(page, site):
    outcome = site.client.run("twice", "Refund both")
    show(page, site, outcome.task_id)
    cards = page.locator(".request")
    expect(cards).to_have_count(2)
    cards.first.get_by_role("button", name="Approve").hover()
    before = cards.first.bounding_box()["y"]
    for request in outcome.pending:
        site.client.answer(request.task_id, request.request_id, "allow")
    expect(cards.locator(".verdict")).to_contain_text(["Approved by admin"] * 2)
    expect(page.locator(".task-head")).to_contain_text("done")
    expect(page.locator("main")).to_contain_text("Settled.")
    # The page corrects its scroll in the frame that shows a change, so this reads the place just after one.
    place = """card => new Promise((resolve) =>
        requestAnimationFrame(() => setTimeout(() => resolve(card.getBoundingClientRect().y))))"""
    assert cards.first.evaluate(place) == pytest.approx(before, abs=3)


def test_a_tab_keeps_its_name_and_a_reader_is_offered_nothing(page_of, site):
    task_id, question = ask(site), ask(site, "asker")
    first = open_inbox(page_of("finance"))
    secret = site.client.create_token("audit", "read").secret
    second = first.context.new_page()
    second.goto(f"{site.url}/#token={secret}")
    expect(second.locator("#who")).to_have_text("auditread · default")
    expect(card_of(open_inbox(second), question)).to_contain_text("not decide")
    expect(card_of(second, task_id)).to_contain_text("not decide")
    expect(second.locator(".request :is(button, input, textarea):enabled")).to_have_count(0)
    expect(second.locator("#new-task")).to_be_hidden()
    expect(second.get_by_role("link", name="Runners")).to_be_hidden()
    second.goto(f"{site.url}/#/runners")
    expect(second.locator("main")).to_contain_text("not for your role")

    first.reload()
    expect(first.locator("#who")).to_have_text("financeclient · default")
    press(second, "Sign out")
    click(card_of(first, task_id), "Approve")
    expect_verdict(card_of(first, task_id), "Approved by finance")
    site.client.wait(task_id)
    assert [item.by for item in answers_in(site.client, task_id)] == ["finance"]

    as_reader = {"authorization": f"Bearer {secret}", "content-type": "application/json"}
    first.route("**/inbox?*", lambda route: route.continue_(headers=as_reader))
    click(card_of(first, question), "Decline")
    expect(card_of(first, question)).to_contain_text("Your role does not allow this")


def test_drafts_survive_and_edits_and_words_are_sent(page, site):
    edited, declined, answered = ask(site), ask(site, "asker"), ask(site, "asker")
    run = ask(site, "release")
    edit, decline, answer = (card_of(open_inbox(page), each) for each in (edited, declined, answered))
    expect(card_of(page, run).get_by_role("button")).to_have_text(["Approve", "Deny"])
    click(edit, "Edit arguments")
    field = edit.get_by_label("Arguments")
    original = field.input_value()
    assert "a\\u202eb" in original
    for text, problem in [
        ("{", "not valid JSON"),
        ("[]", "must be a JSON object"),
        ("{}", "“order” cannot be"),
    ]:
        field.fill(text)
        click(edit, "Approve with changes")
        expect(edit.get_by_role("alert")).to_contain_text(problem)
    field.fill(original.replace("809", "811").replace('"2": 3', '"2": 1'))
    decline.get_by_label("In your own words").fill("Ask the customer")
    decline.get_by_label("voucher").check()
    click(decline, "Clear choice")
    answer.get_by_label("card", exact=True).check()

    page.get_by_role("link", name="Budgets").click()
    expect(page.locator(".empty strong")).to_have_text("Nothing of this kind")
    page.reload()
    page.go_back()
    changes = "order: 9223372036854775809 → 9223372036854775811 lines.2: 3 → 1"
    expect(edit.locator(".changes")).to_have_text(changes)
    expect(decline.get_by_label("voucher")).not_to_be_checked()
    for card, button, verdict in [
        (edit, "Approve with changes", "Approved with changes by admin"),
        (decline, "Decline", "Declined by admin"),
        (answer, "Answer", re.compile("Answered by admin at .*: card")),
    ]:
        click(card, button)
        expect_verdict(card, verdict)
    results = []
    for task_id in (edited, declined):
        site.client.wait(task_id)
        events = [each.event for each in site.client.events(task_id)]
        results += [
            each.tool_finished.result.content[0].text for each in events if each.HasField("tool_finished")
        ]
    assert results == [
        "Refunded 9223372036854775811: {'10': 1, '2': 1} 'a\\u202eb'",
        "The user declined to answer. Ask the customer",
    ]
    site.client.wait(answered)
    [given] = answers_in(site.client, answered)
    assert json.loads(given.body.answer.data_json) == {"answers": {"how": {"selected": ["card"]}}}


def test_a_long_inbox_never_seems_empty_and_a_frozen_store_raises_the_banner(page, site):
    ids = [site.client.create("payer", "Refund") for _ in range(22)]
    for task_id in ids:
        site.client.wait(task_id)
    page.clock.install()
    page.reload()
    cards = open_inbox(page).locator(".request")
    expect(cards).to_have_count(20)
    press(page, "Show more")
    expect(cards).to_have_count(22)
    for request in site.client.pending()[20:]:
        site.client.answer(request.task_id, request.request_id, "allow")
    nudge(page)
    expect(page.locator(".request[data-decided]")).to_have_count(2)
    press(page, "Clear decided")
    expect(page.locator(".toolbar")).to_contain_text("20 open")
    expect(page.locator(".empty")).to_have_count(0)

    before = cards.evaluate_all(BOXES)
    site.process.signal(signal.SIGSTOP)
    try:
        page.clock.run_for(12_000)
        expect(page.locator("#offline")).to_be_visible()
        assert cards.evaluate_all(BOXES) == before
    finally:
        site.process.signal(signal.SIGCONT)
    expect(page.locator("#offline")).to_be_hidden()
