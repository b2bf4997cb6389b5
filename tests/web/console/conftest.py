"""Chromium, against a real `noeta serve` of the test module's APP."""

from contextlib import ExitStack
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from noeta_client import SyncClient
from tests.support.browser import QUIET
from tests.support.servers.processes import open_cluster
from tests.support.tools import require
from tests.web.console.driving import Site

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def site(request, tmp_path_factory):
    with open_cluster(tmp_path_factory.mktemp("console")) as cluster:
        yield Site(cluster, getattr(request.module, "APP", Path(__file__).with_name("app.py")))


@pytest.fixture(scope="module")
def browser():
    chromium = require("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def sign_in(browser):
    """Opens a page in a profile of its own. A script error or a breach of its policy fails the test."""
    errors = []

    def open_page(url, client, **options):
        page = stack.enter_context(browser.new_context(**options)).new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto(f"{url}/#link={client.create_sign_in_link().secret}")
        expect(page.get_by_role("heading", name="Tasks")).to_be_visible()
        return page

    with ExitStack() as stack:
        yield open_page
    assert not errors


@pytest.fixture
def page(sign_in, site):
    """Signed in with the root token."""
    return sign_in(site.url, site.client)


@pytest.fixture
def page_of(sign_in, site):
    """Signs in with a new token of the given name and role."""
    names = []

    def open_page(name, role="client", **options):
        secret = site.client.create_token(name, role).secret
        names.append(name)
        with SyncClient(site.cluster.address, token=secret) as client:
            return sign_in(site.url, client, **options)

    yield open_page
    for name in names:
        site.client.revoke_token(name)
