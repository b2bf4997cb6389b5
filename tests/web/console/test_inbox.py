"""The console's inbox."""

import pytest
from playwright.sync_api import expect

from tests.web.console.driving import press, press_tab, show

pytestmark = pytest.mark.long


def test_answer_in_the_inbox_and_approve_the_exact_arguments(page, site):
    task_id = site.client.run("support", "Refund me").task_id
    page.goto(f"{site.url}/#/inbox")
    page.get_by_label("card", exact=True).check()
    press(page, "Answer")
    exact = '{ "order": 9223372036854775809, "lines": { "10": 1, "2": 3 } }'
    expect(page.locator(".request .arguments")).to_have_text(exact)

    show(page, site, task_id)
    press(page, "Approve")
    expect(page.locator(".entries")).to_contain_text("Refunded to your card.")
    expect(page.locator(".entries")).to_contain_text("Refunded 9223372036854775809.")
    press_tab(page, "Timeline")
    expect(page.locator(".timeline").last).to_contain_text("Waiting for a person: approval")
