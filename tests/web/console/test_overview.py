"""The overview's plots, versions and limits."""

import io
import re

import pytest
from playwright.sync_api import expect

from noeta_client import codec
from noeta_client import v1 as pb
from tests.support.archives import archive
from tests.support.stores import CALLED, ended, replied

pytestmark = pytest.mark.long

DAY = 86400
MARKUP = "<img src=x onerror=alert(1)>&x=1"

# Whether the canvas comes to have the colour of the legend's first entry.
PAINTED = """async (figure) => {
  for (let frames = 0; frames < 600; frames++) {
    const wanted = getComputedStyle(figure.querySelector(".series-list .dot")).backgroundColor;
    const [red, green, blue] = wanted.match(/\\d+/g).map(Number);
    const canvas = figure.querySelector("canvas");
    const pixels = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height).data;
    const pixel = ((255 << 24) | (blue << 16) | (green << 8) | red) >>> 0;
    if (new Uint32Array(pixels.buffer).includes(pixel)) return true;
    await new Promise(requestAnimationFrame);
  }
}"""


def past_task(number, at, customer, status, **usage):
    created = pb.Event(task_created={"agent": "desk", "labels": {"customer": customer}})
    yield pb.ArchiveLine(task={"id": f"past-{number}"})
    for seq, event in enumerate([created, CALLED, replied(**usage), ended(status)], 1):
        yield pb.Recorded(seq=seq, at=at, event=event)


def figure(page, name):
    return page.get_by_role("figure", name=name, exact=True)


def test_plots_versions_and_limits(page_of, site):
    page = page_of("viewer", "read", timezone_id="Asia/Kolkata")
    page.keyboard.press("o")
    expect(page.get_by_text("Nothing happened in the last day")).to_be_visible()
    expect(page.get_by_text("No limit is set")).to_be_visible()

    site.client.set_limit(agent="counter", concurrency=3)
    site.client.wait(site.client.create("counter", "Count"))
    now = site.client.get(site.client.run("broken", "Fail").task_id).updated_at
    priced = {"output": 1000, "listed_tokens": 1000, "list_nano_usd": 2_000_000_000}
    past = [past_task(n, now - 3 * DAY, f"c{n}", pb.TASK_STATUS_DONE, **priced) for n in range(10)]
    past.append(past_task(10, now - 3 * DAY, MARKUP, pb.TASK_STATUS_FAILED, output=50))
    site.client.import_file(io.BytesIO(b"\n".join(map(codec.encode, archive(*past)))))
    page.clock.set_fixed_time(now)
    page.reload()

    expect(figure(page, "Throughput").locator(".detail")).to_have_text("0 tasks, 1 turn")
    expect(figure(page, "Failures").get_by_role("listitem")).to_have_text(["broken1", "counter0"])
    expect(figure(page, "Throughput").get_by_role("listitem")).to_have_text(["counter1", "broken0"])
    expect(figure(page, "Cost").locator(".total")).to_have_text("no price")
    expect(figure(page, "Queue wait").locator(".detail")).to_contain_text(re.compile(r"\d claims"))
    expect(page.locator("table.limits tbody tr")).to_contain_text(["0 of 3"])
    counter = page.locator("table.versions tr", has=page.get_by_role("link", name="counter", exact=True))
    expect(counter.get_by_role("cell").nth(2)).to_have_text("1")

    page.locator("table.limits").get_by_role("link", name="counter").hover()
    site.client.set_limit(agent="broken", concurrency=1)
    expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
    page.mouse.move(0, 0)
    expect(page.locator("table.limits tbody tr")).to_have_count(2)

    page.get_by_label("Split by label").fill("no such key")
    page.keyboard.press("Enter")
    expect(page.get_by_text("cannot be a label's key")).to_be_visible()
    page.get_by_label("Split by label").fill("customer")
    page.keyboard.press("Enter")
    page.get_by_label("Range", exact=True).select_option("month")
    expect(page).to_have_url(re.compile(r"#/overview\?range=month&by=customer$"))
    page.reload()

    cost = figure(page, "Cost")
    expect(cost.locator(".total")).to_have_text("$20.00 + unpriced")
    expect(cost.get_by_role("listitem").last).to_have_text("4 others$8.00")
    expect(cost.get_by_role("img")).to_have_accessible_name(re.compile(r"US dollars per day: \$20\.00"))
    cost.get_by_text("Show as a table").click()
    expect(cost.locator("tbody tr")).to_contain_text(["$2.00", "no price"])

    for scheme in "light", "dark":
        page.emulate_media(color_scheme=scheme)
        assert figure(page, "Failures").evaluate(PAINTED)

    # Three days ago is the fourth of thirty buckets from the right.
    area = figure(page, "Failures").locator(".u-over")
    area.hover(position={"x": area.bounding_box()["width"] * 26.5 / 30, "y": 50})
    expect(figure(page, "Failures").locator(".tip li")).to_have_text([f"{MARKUP}1"])
    cost.get_by_role("link", name=MARKUP).click()
    expect(page.locator("tbody tr")).to_have_count(1)
