"""Signing in to the console, and losing the store."""

import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.web.console.driving import press, show

pytestmark = pytest.mark.long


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
