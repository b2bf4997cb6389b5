"""The pages of runners and schedules."""

import asyncio
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from playwright.sync_api import expect

from noeta_client import v1 as pb
from noeta_server.store import open_store
from tests.support.servers.processes import open_cluster
from tests.support.stores import ME, Clock, Worker
from tests.web.console.driving import Site, press

pytestmark = pytest.mark.long

APP = Path(__file__).with_name("app.py")


async def fire_in_the_past(home):
    """Each schedule fires twice here, and once more when the server starts, for the years since."""
    clock = Clock()
    clock.now = 1e9
    async with open_store(f"sqlite:///{home}/noeta.db", clock=clock) as store:
        await Worker(store, agents=["broken", "counter"]).start()
        for name, agent in {"nightly": "broken", "report": "counter"}.items():
            await store.put_schedule(
                ME, pb.PutScheduleRequest(name=name, cron="@yearly", agent=agent, text="Go")
            )
        for _ in range(2):
            clock.now += 366 * 86400
            await store.janitor.fire()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    # Playwright may already have an event loop on this thread.
    with open_cluster(tmp_path_factory.mktemp("fleet")) as cluster, ThreadPoolExecutor() as thread:
        cluster.home.mkdir(mode=0o700)
        thread.submit(asyncio.run, fire_in_the_past(cluster.home)).result()
        yield Site(cluster, APP)


def test_a_schedule_shows_how_its_runs_went_and_a_double_click_only_pauses_it(page, page_of, site):
    page.keyboard.press("s")
    failing, healthy = (page.locator("tbody tr", has_text=name) for name in ("nightly", "report"))
    expect(failing.locator(".badge")).to_have_text(["failing"])
    expect(healthy.locator(".run.done")).to_have_count(3)
    expect(healthy.locator(".badge")).to_have_text(["active"])

    # The second click comes after the first has been answered, and a new schedule has come above.
    healthy.get_by_role("button", name="Pause").click()
    site.client.put_schedule("audit", "@yearly", "counter", "Go")
    expect(healthy.locator(".badge")).to_have_text(["paused"])
    expect(page.get_by_role("button", name="Show 1 new")).to_be_visible()
    sent = []
    page.on("request", lambda request: request.method == "POST" and sent.append(request.url))
    page.mouse.down()
    page.mouse.up()
    press(page, "Show 1 new")
    healthy.get_by_role("button", name="Resume").click()
    expect(healthy.locator(".badge")).to_have_text(["active"])
    assert sent == [f"{site.url}/v1/schedules/report/resume?"]

    viewer = page_of("viewer", "read")
    viewer.goto(f"{site.url}/#/runners")
    expect(viewer.get_by_text("This page is not for your role")).to_be_visible()
    viewer.goto(f"{site.url}/#/schedules")
    expect(viewer.locator("tbody tr")).to_have_count(3)
    expect(viewer.locator("tbody button")).to_have_count(0)
    viewer.get_by_role("link", name="3 of 3 failed").click()
    expect(viewer.locator("table.tasks .badge")).to_have_text(["failed"] * 3)


def test_a_runner_shows_its_versions_and_that_it_is_draining(page, site):
    runner = site.cluster.runner(APP, "--queue", "slow")
    task_id = site.client.create("rambler", "Talk", queue="slow")
    next(each for each in site.client.watch(task_id) if each.event.HasField("model_called"))
    runner.signal(signal.SIGTERM)
    page.keyboard.press("r")
    row = page.locator("tbody tr", has_text="slow")
    expect(row.locator(".badge")).to_have_text("draining")
    expect(page.locator("tbody tr", has_text="default").locator(".badge")).to_contain_text(["alive"])
    row.get_by_role("link", name=re.compile(f"rambler {site.client.get(task_id).version}")).click()
    expect(page.locator("table.tasks tbody tr")).to_contain_text([task_id])
