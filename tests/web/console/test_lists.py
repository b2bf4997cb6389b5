"""The console's lists."""

import pytest
from playwright.sync_api import expect

from tests.web.console.driving import press, press_tab, show

pytestmark = pytest.mark.long


def test_diffs_unknown_outcomes_waves_and_schedules(page, site):
    show(page, site, site.client.run("writer", "Write").task_id)
    expect(page.locator(".request .added").last).to_have_text("+new")
    page.get_by_label("Note").fill("Not now")
    press(page, "Deny")
    expect(page.locator(".entries")).to_contain_text("Denied by admin: Not now")

    show(page, site, site.client.run("audit", "counter counter broken").task_id)
    press_tab(page, "Waves")
    expect(page.locator(".wave .legend")).to_contain_text("2 done1 failed")
    press_tab(page, "Tree")
    expect(page.locator("tbody tr")).to_have_count(4)

    site.client.run("banker", "Wire the rent")
    page.keyboard.press("i")
    expect(page.locator(".request", has_text="outcome unknown")).to_contain_text("Wire the rent")
    page.keyboard.press("r")
    expect(page.locator("table.runners")).to_contain_text("banker")

    site.client.put_schedule("new year", "0 0 1 1 *", "counter", "Count")
    page.keyboard.press("s")
    press(page, "Pause")
    expect(page.locator(".badge")).to_have_text("paused")
