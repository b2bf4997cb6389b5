"""The console's page for one task."""

import signal

import pytest
from playwright.sync_api import expect

from tests.support.frameworks import answers_app
from tests.web.console.app import MARKUP, SHOWN_MARKUP
from tests.web.console.driving import press, press_tab, show

pytestmark = pytest.mark.long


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
    page.get_by_label("Message", exact=True).fill("Shorter")
    press(page, "Steer")
    expect(page.locator(".user", has_text="Shorter")).to_contain_text("steers")
    press(page, "Cancel task")
    press(page, "End the task")
    expect(page.locator(".task-head .badge")).to_have_text("cancelled")
    expect(page.locator(".composer")).to_be_hidden()


def test_a_fork_continues_from_the_chosen_step(page, site):
    task_id = site.client.create("counter", "One")
    show(page, site, task_id)
    expect(page.locator(".entries")).to_contain_text("Reply 1.")
    page.get_by_label("Message", exact=True).fill("Two")
    press(page, "Send")
    expect(page.locator(".entries")).to_contain_text("Reply 2.")

    page.locator(".entry", has_text="Reply 1.").get_by_role("button").click()
    page.get_by_label("First message").fill("Another two")
    press(page, "Fork")
    expect(page.locator(".entries")).to_contain_text("Forked from")
    expect(page.locator(".entries .assistant .body")).to_have_text(["Reply 2."])


def test_markup_and_control_characters_stay_text(page, site):
    show(page, site, site.client.run("echoer", MARKUP).task_id)
    expect(page.locator(".request .arguments")).to_contain_text("</script>\\u001b[2J⟨U+202E⟩")
    press(page, "Approve")
    expect(page.locator(".entries")).to_contain_text("Echoed.")
    for place in [".user .body", ".assistant .body", ".call strong", ".result >> nth=1"]:
        expect(page.locator(place).first).to_have_text(SHOWN_MARKUP)
    for tab in ["Conversation", "Timeline", "Events", "Tree"]:
        press_tab(page, tab)
        expect(page.locator("main img, main script")).to_have_count(0)
    assert page.evaluate("() => window.ran") is None


def test_a_long_task_opens_at_its_end(page, site):
    show(page, site, site.client.run("looper", "Go round").task_id)
    expect(page.locator(".entries .assistant").last).to_be_in_viewport()
    expect(page.locator(".user")).to_have_count(0)
    page.get_by_role("button", name="Load earlier").click()
    expect(page.locator(".user")).to_contain_text("Go round")
    expect(page.locator(".call")).to_have_count(80)


def test_the_answer_of_another_frameworks_agent_is_shown_once_in_each_turn(page, site):
    runner = site.cluster.runner(answers_app.__file__)
    for agent, said in answers_app.SAID.items():
        task_id = site.client.create(agent, "Add up")
        site.client.wait(task_id)
        site.client.send(task_id, "Again")
        site.client.wait(task_id)
        show(page, site, task_id)
        expect(page.locator(".entries .assistant .body")).to_have_text(said * 2)
        expect(page.locator(".entries .note")).to_have_count(0)
    runner.signal(signal.SIGTERM)
    runner.wait()
