"""Emptying the inbox of tasks in trouble, with each reviewer on another store of one PostgreSQL database."""

import pytest
from playwright.sync_api import expect

from noeta_client import SyncClient
from tests.support.servers.processes import open_cluster
from tests.web.console import reviewing
from tests.web.console.driving import Site, press
from tests.web.console.reviewing import card_of, click, expect_verdict, held_back, nudge, open_inbox

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def site(postgres_cluster, tmp_path_factory):
    with open_cluster(tmp_path_factory.mktemp("console")) as cluster:
        cluster.env["NOETA_DB"] = postgres_cluster.url(postgres_cluster.new_database())
        yield Site(cluster, reviewing.APP)


@pytest.fixture
def reviewers(page_of, sign_in, site):
    second = site.cluster.start("store", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0").ready()
    url = second.expect(r"http://[\d.:]+")[0]
    with SyncClient(second.address, token=site.client.create_token("support", "client").secret) as client:
        return page_of("finance"), sign_in(url, client)


def test_two_reviewers_empty_the_inbox(reviewers, site):
    client = site.client
    paying, unknown, run, failed, known, blocked, doomed = (
        client.run(agent, "Go").task_id
        for agent in ("payer", "banker", "checkout", "flaky", "flaky", "fragile", "fragile")
    )
    spent = client.run("spender", "Go", config={"budget": {"tokens": 1}}).task_id
    turn = client.wait(client.create("flaky", "Go")).task_id
    finance, support = map(open_inbox, reviewers)
    for page in reviewers:
        expect(page.locator(".request")).to_have_count(10)
    expect(card_of(finance, unknown).locator(".arguments")).to_have_text('{ "cents": 9000 }')

    click(card_of(support, doomed), "End task")
    expect(support.get_by_role("button", name="Go back")).to_be_focused()
    support.get_by_role("button", name="End the task").click()
    expect_verdict(card_of(support, doomed), "cancelled by support")
    (site.cluster.workspace / "mended").touch()
    click(card_of(support, spent), "Raise budget")
    expect(card_of(support, spent).get_by_role("alert")).to_contain_text("Give a cap above")
    for page, cap in [(support, "90000"), (finance, "5000")]:
        card_of(page, spent).get_by_label("New cap in tokens").fill(cap)
    races = [
        (paying, "Deny", "Approve", "Denied"),
        (unknown, "It happened", "It did not happen", "Recorded as having happened"),
        (failed, "Retry", "Dismiss", "Retried"),
        (known, "Dismiss", "Retry", "Dismissed"),
        (turn, "Retry", "Retry", "Retried"),
        (blocked, "Resume", "Resume", "Resumed"),
        (spent, "Raise budget", "Raise budget", "Budget set to 90,000 tokens"),
    ]
    with held_back(finance):
        for task_id, first, second, deed in races:
            click(card_of(support, task_id), first)
            expect_verdict(card_of(support, task_id), f"{deed} by support")
            click(card_of(finance, task_id), second)
            expect_verdict(card_of(finance, task_id), f"Your decision did not count. {deed} by support")
    answers = [client.wait(each).answer for each in (failed, known, turn, blocked, spent)]
    assert answers == ["Mended.", "", "Mended.", "Sound.", "Spent."]

    # A task's own page has the same remedies.
    finance.goto(f"{site.url}/#/tasks/{run}")
    step, failure = (finance.locator(".request", has_text=each) for each in ("It happened", "Dismiss"))
    click(failure, "Retry")
    expect(failure.get_by_role("alert")).to_contain_text("whether it did. Record that on its")
    expect(failure.get_by_role("alert")).not_to_contain_text("noeta")
    step.get_by_label("Result").fill('{"receipt": 9007199254740993}')
    click(step, "It happened")
    expect_verdict(step, "by finance")
    click(failure, "Retry")
    expect(failure.get_by_role("link", name="Open the retry")).to_be_visible()
    assert client.wait(run).answer == "Receipt 9007199254740993"

    nudge(support)
    expect(support.locator(".request:not([data-decided])")).to_have_count(0)
    expect(card_of(support, run).locator(".verdict")).to_contain_text(
        ["happened by finance", "Retried by finance"]
    )
    press(support, "Clear decided")
    expect(support.locator(".empty strong")).to_have_text("Nothing needs you")
    expect(support.locator("#waiting")).to_have_text("")
