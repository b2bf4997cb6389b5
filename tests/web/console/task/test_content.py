"""What people, models and tools wrote, as one task's page shows it."""

import io
import signal

import pytest
from PIL import Image
from playwright.sync_api import expect

from noeta_client import v1 as pb
from tests.support.frameworks import answers_app
from tests.support.providers.script import Reply, Think
from tests.support.providers.server import MockProvider
from tests.web.console.app import MARKUP, SHOWN_MARKUP
from tests.web.console.driving import press, press_tab, show
from tests.web.console.task import app, provider_app

pytestmark = pytest.mark.long
APP = app.__file__

REPORT = f"""## Totals

| Region | Sum |
|---|--:|
| **North** | 12 |
| {"wide" * 40} | 7 |

```python
print("<b>*as is*</b>", "{"long " * 40}")
```
"""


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


def test_links_show_where_they_go_and_nothing_is_loaded(page, site):
    inert = [
        "[a](javascript:alert(1))",
        "[b](data:text/html,x)",
        "[c](/v1/tasks)",
        "[d](ftp:x)",
        "![e](assets/icon.svg?leak)",
        "[hidden]: words",
    ]
    elsewhere = site.url.replace("127.0.0.1", "localhost")
    text = [
        f"[your bank]({elsewhere}/pay)",
        f"![chart]({site.url}/?leak#/tasks)",
        f"[f]({site.url}/#token=x) [g]({elsewhere.replace('//', '//bank.example@')})",
        "&#x202E; &lt;b&gt;",
        "e" + "\u0301" * 31,
        *inert,
    ]
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    show(page, site, site.client.run("parrot", "\n\n".join(text)).task_id)
    reply = page.locator(".assistant .markdown")
    # A bare address may be a link to itself.
    expect(reply.locator("a", has_not_text="http")).to_have_text(["your bank", "Image: chart"])
    for shown in [f"your bank ({elsewhere}/pay)", "⟨U+202E⟩ <b>", "\u0301⟨U+0301⟩", *inert]:
        expect(reply).to_contain_text(shown)
    expect(reply.locator("a").first).to_have_attribute("rel", "noopener noreferrer")
    expect(page.locator("main img, .user a")).to_have_count(0)
    assert not [url for url in fetched if "leak" in url]

    show(page, site, site.client.run("parrot", '{"glob": "*a*"}').task_id)
    expect(page.locator(".entries .assistant .body")).to_have_text('{"glob": "*a*"}')


def test_a_reply_too_large_to_format_is_shown_whole_as_written(page, site):
    for text in ["**bold** " * 120_000, "*a*\n\n" * 10_000, "word " * 2100]:
        show(page, site, site.client.run("parrot", f"{text}end").task_id)
        expect(page.locator(".assistant")).to_contain_text(["too large to format"])
        assert page.locator(".assistant .prose").text_content() == f"{text}end"


def test_streaming_leaves_the_finished_blocks_alone(page, site):
    task_id = site.client.create("staller")
    show(page, site, task_id)
    site.client.send(task_id, f"{REPORT}\n" * 60 + "The end")
    expect(page.locator(".draft")).to_contain_text("The end")
    expect(page.locator(".draft table")).to_have_count(60)
    expect(page.locator(".draft pre")).to_have_count(60)
    # This is the part that is drawn again for each piece.
    assert len(page.locator(".draft .streamed > :last-child").last.text_content()) < 3000


def test_a_real_adapter_shows_thinking_markdown_an_image_and_usage(page, site):
    Image.new("RGB", (1600, 1000), "teal").save(png := io.BytesIO(), "PNG")
    with MockProvider() as provider:
        parts = [Think("Add them up."), REPORT]
        provider.script(Reply(parts, end="hang", uncached=34), Reply(parts, uncached=1200))
        runner = site.cluster.runner(provider_app.__file__, env=provider.environment)
        image = pb.Image(media_type="image/png", data=png.getvalue())
        show(page, site, site.client.create("analyst", "Sum this chart", images=[image]))
        expect(page.locator(".draft .thinking")).to_have_text("Add them up.")
        expect(page.locator(".draft strong")).to_have_text("North")
        provider.release.set()
        reply = page.locator(".entries .assistant")
        expect(reply.locator("th")).to_have_text(["Region", "Sum"])
        runner.signal(signal.SIGTERM)
        runner.wait()
    expect(reply.locator("td").nth(1)).to_have_css("text-align", "right")
    expect(reply.locator("pre")).to_contain_text('print("<b>*as is*</b>"')
    expect(reply.locator(".thinking")).to_contain_text("Add them up.")
    expect(page.locator(".draft")).to_be_hidden()
    page.reload()
    expect(page.locator("aside")).to_contain_text("Input1,234")

    expect(page.locator(".user canvas")).to_be_visible()
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        small = page.locator(".user canvas").bounding_box()
        assert small["width"] / small["height"] == pytest.approx(1.6, abs=0.02)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    press(page, "Enlarge the image")
    page.get_by_label("Actual size").check()
    expect(page.locator("dialog canvas")).to_have_css("width", "1600px")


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


def test_a_wide_table_scrolls_and_keeps_its_cells_readable(page, site):
    sentence = "It depends on one mine for most of the graphite in its anodes"
    table = f"|{' Head |' * 9}\n|{'---|' * 9}\n| 2029-12-31 | {sentence} |{' Braunschweig |' * 7}"
    page.set_viewport_size({"width": 390, "height": 800})
    show(page, site, site.client.run("parrot", table).task_id)
    cells = page.locator(".assistant td")
    expect(cells).to_have_count(9)
    date, words, *_ = cells.evaluate_all("""(cells) => cells.map((cell) => {
        const range = new Range();
        range.selectNodeContents(cell);
        return range.getClientRects().length;
    })""")
    assert date == 1
    assert words <= 4
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 390

    expect(page.get_by_role("heading", name="Details")).to_be_hidden()
    page.set_viewport_size({"width": 1280, "height": 800})
    expect(page.get_by_role("heading", name="Details")).to_be_visible()
