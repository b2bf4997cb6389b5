"""The steps that the tests of the inbox share."""

from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import expect

APP = Path(__file__).with_name("inbox_app.py")
# Every card's place and size on the screen.
BOXES = "cards => cards.map(card => JSON.stringify(card.getBoundingClientRect()))"
# Answers are held rather than requests, since a request that is already on its way may see the decision.
_FREEZE_LISTS = """() => {
    const text = Response.prototype.text;
    const thawed = new Promise((resolve) => (window.thaw = resolve));
    Response.prototype.text = async function () {
        if (this.url.includes("page_size") && !this.url.includes("own_only")) await thawed;
        return text.call(this);
    };
}"""


def card_of(page, task_id):
    return page.locator(".request", has=page.locator(f'header a[title="{task_id}"]'))


def click(card, name):
    expect(card).not_to_have_attribute("aria-busy", "true")
    card.get_by_role("button", name=name, exact=True).click()


def expect_verdict(card, words):
    expect(card.locator(".verdict")).to_contain_text(words)


def open_inbox(page, query=""):
    page.goto(f"{page.url.partition('#')[0]}#/inbox{query}")
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    return page


def nudge(page):
    """Saves waiting for the page's next poll."""
    page.evaluate("() => dispatchEvent(new Event('changed'))")


@contextmanager
def held_back(page):
    """The page's lists stay as they are now, so it goes on offering what another reviewer has decided."""
    page.evaluate(_FREEZE_LISTS)
    yield
    page.evaluate("() => window.thaw()")


def answers_in(client, task_id):
    items = (item for recorded in client.events(task_id) for item in recorded.event.input_taken.items)
    return [item for item in items if item.body.HasField("answer")]
