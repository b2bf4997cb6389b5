"""The console in Chromium, against a real `noeta serve`."""

import io
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from noeta_client import codec
from noeta_client import v1 as pb
from tests.support.browser import QUIET
from tests.support.frameworks import answers_app
from tests.support.servers.processes import open_cluster
from tests.support.stores import blocked, of_run
from tests.support.tools import require
from tests.web.console_app import MARKUP

pytestmark = pytest.mark.long

APP = Path(__file__).with_name("console_app.py")
SHOWN_MARKUP = MARKUP.replace("\x1b", "⟨U+001B⟩").replace("\u202e", "⟨U+202E⟩")

expect.set_options(timeout=30_000)


class Site:
    """One `noeta serve`, which keeps its ports when it starts again."""

    def __init__(self, cluster):
        self.cluster, self.host = cluster, "127.0.0.1:0"
        self.start()
        self.client = cluster.client()

    def start(self):
        listen = self.cluster.address or "127.0.0.1:0"
        self.process = self.cluster.start("serve", APP, "--listen", listen, "--http", self.host).ready()
        self.cluster.address = self.process.address
        self.link, self.host = self.process.expect(r"http://([^/\s]+)/#link=\S+").group(0, 1)
        self.url = f"http://{self.host}"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with open_cluster(tmp_path_factory.mktemp("console")) as cluster:
        yield Site(cluster)


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def page(browser, site):
    """Signed in by a new link. A script error or a breach of the page's policy fails the test."""
    with browser.new_context() as context:
        page, errors = context.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto(f"{site.url}/#link={site.client.create_sign_in_link().secret}")
        expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
        yield page
        assert not errors


def press(page, name):
    # A form ignores presses until its last one is answered, and the events of that one may show first.
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    page.get_by_role("button", name=name, exact=True).click()


def press_tab(page, name):
    page.get_by_role("tab", name=name).click()


def show(page, site, task_id):
    page.goto(f"{site.url}/#/tasks/{task_id}")
    expect(page.locator(".task-head")).to_contain_text(task_id)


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
    expect(page.locator(".timeline")).to_contain_text("needs approval")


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


def test_diffs_unknown_outcomes_waves_and_schedules(page, site):
    show(page, site, site.client.run("writer", "Write").task_id)
    expect(page.locator(".request .added").last).to_have_text("+new")
    page.get_by_label("Note").fill("Not now")
    press(page, "Deny")
    expect(page.locator(".entries")).to_contain_text('Denied by admin: {"message":"Not now"}')

    show(page, site, site.client.run("audit", "counter counter broken").task_id)
    press_tab(page, "Waves")
    expect(page.locator(".wave .legend")).to_contain_text("2 done1 failed")
    press_tab(page, "Tree")
    expect(page.locator("tbody tr")).to_have_count(4)

    site.client.run("banker", "Wire the rent")
    page.keyboard.press("i")
    expect(page.locator(".unknown tbody tr")).to_contain_text(["Wire the rent"])
    page.keyboard.press("r")
    expect(page.locator("table.runners")).to_contain_text("banker")

    site.client.put_schedule("new year", "0 0 1 1 *", "counter", "Count")
    page.keyboard.press("s")
    press(page, "Pause")
    expect(page.locator(".badge")).to_have_text("paused")


def test_a_long_task_opens_at_its_end(page, site):
    show(page, site, site.client.run("looper", "Go round").task_id)
    expect(page.locator(".entries .assistant").last).to_be_in_viewport()
    expect(page.locator(".user")).to_have_count(0)
    page.get_by_role("button", name="Load earlier").click()
    expect(page.locator(".user")).to_contain_text("Go round")
    expect(page.locator(".call")).to_have_count(80)


def test_the_list_is_filtered_paged_and_walked_by_keys(page, site):
    agents = ["rambler", "rambler", "counter", *["rambler"] * 49]
    oldest, second, _, *rest = [site.client.create(agent, queue="unserved") for agent in agents]
    page.get_by_label("Agent").fill("rambler")
    # The whole list has fifty rows too, and a filter that lands later goes back to the first page.
    expect(page.locator("tbody tr")).to_contain_text([*reversed(rest), second])
    expect(page.locator("tbody tr")).to_have_count(50)
    press(page, "Next page")
    expect(page.locator("tbody tr").first).to_contain_text(oldest)
    page.keyboard.press("j")
    page.keyboard.press("Enter")
    expect(page.locator(".task-head")).to_contain_text(oldest)


def test_a_wrong_token_is_refused_and_a_right_one_signs_in(page, site):
    press(page, "Sign out")
    page.get_by_label("Token").fill("wrong")
    press(page, "Sign in")
    expect(page.locator("main")).to_contain_text("does not accept that token")
    page.get_by_label("Token").fill(site.cluster.token)
    press(page, "Sign in")
    expect(page.get_by_role("heading", name="Tasks")).to_be_visible()


def test_the_printed_link_works_once_and_its_session_outlasts_a_reload(page, site):
    press(page, "Sign out")
    page.goto(site.link)
    expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
    page.reload()
    expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
    session = page.evaluate("localStorage.getItem('noeta.token')")
    assert session != site.cluster.token and "link" not in page.url

    page.goto(site.link)
    expect(page.locator("#notice")).to_contain_text("noeta console")
    expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
    with page.expect_response(lambda response: response.request.method == "DELETE"):
        press(page, "Sign out")
    refused = page.request.get(f"{site.url}/v1/tasks", headers={"Authorization": f"Bearer {session}"})
    assert refused.status == 401
    page.goto(site.link)
    expect(page.locator(".sign-in")).to_contain_text("has been used or has expired; run `noeta console`")


def test_a_page_on_another_origin_cannot_act(page, site, tmp_path):
    before = len(site.client.tasks())
    attempts = """async ([url, token]) => {
        const post = {method: "POST", body: '{"agent": "counter", "input": "From elsewhere"}'};
        await fetch(url + "/v1/tasks", {...post, mode: "no-cors", credentials: "include"}).catch(() => {});
        const headers = {Authorization: "Bearer " + token, "Content-Type": "application/json"};
        const sent = await fetch(url + "/v1/tasks", {...post, headers}).then(() => true, () => false);
        const frame = Object.assign(document.createElement("iframe"), {src: url});
        await new Promise((loaded) => { frame.onload = loaded; document.body.append(frame); });
        return sent;
    }"""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as host:
        threading.Thread(target=host.serve_forever, args=[0.01], daemon=True).start()
        other = page.context.new_page()
        other.goto(f"http://127.0.0.1:{host.server_port}/")
        host.shutdown()
    assert other.evaluate(attempts, [site.url, site.cluster.token]) is False
    expect(other.frame_locator("iframe").locator("#top")).to_have_count(0)
    assert len(site.client.tasks()) == before


def test_it_recovers_from_a_store_restart(page, site):
    show(page, site, site.client.create("counter", "One"))
    expect(page.locator(".entries")).to_contain_text("Reply 1.")
    site.process.signal(signal.SIGTERM)
    site.process.wait()
    expect(page.locator("#offline")).to_be_visible()
    page.get_by_label("Message", exact=True).fill("Two")
    press(page, "Send")
    expect(page.locator(".composer")).to_contain_text("cannot be reached")

    site.start()
    press(page, "Send")
    expect(page.locator(".entries .body")).to_have_text(["One", "Reply 1.", "Two", "Reply 2."])
    expect(page.locator("#offline")).to_be_hidden()


def test_interleaved_waves_and_resuming_a_blocked_run(page, site):
    attempt = {"index": 0, "child_id": "kid"}
    events = [
        pb.Event(task_created={"agent": "unhosted"}),
        of_run(wave_planned={"call": 1, "name": "first", "size": 1}),
        of_run(wave_planned={"call": 2, "name": "second", "size": 1}),
        of_run(wave_task_settled={"call": 1, "attempt": attempt, "status": pb.TASK_STATUS_DONE}),
        blocked(message=MARKUP),
    ]
    log = [codec.encode(pb.Recorded(seq=seq, at=seq, event=event)) for seq, event in enumerate(events, 1)]
    site.client.import_file(io.BytesIO(b"\n".join(log)), task_id="stuck")
    show(page, site, "stuck")
    expect(page.locator(".task-head .badge")).to_have_text("blocked")
    press_tab(page, "Waves")
    expect(page.locator(".wave header")).to_contain_text(["1 of 1 done", "0 of 1 done"])

    page.goto(f"{site.url}/#/inbox")
    card = page.locator(".request", has_text="unhosted")
    expect(card).to_contain_text(SHOWN_MARKUP)
    press(page, "Reuse")
    expect(card).to_have_count(0)
    assert b'"choice":"reuse"' in b"".join(site.client.export("stuck"))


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
