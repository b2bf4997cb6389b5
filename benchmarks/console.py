"""The console in Chromium: from following a link to a task until its conversation and state are drawn."""

import os
import shutil
from statistics import median

from playwright.async_api import async_playwright

from noeta_client.connection import find_target
from tests.support.browser import QUIET

_OPEN = """id => new Promise(resolve => {
  const began = performance.now();
  location.hash = "#/tasks/" + id;
  const look = () => document.querySelector(".entry") && document.querySelector(".finding")
    ? setTimeout(() => resolve(performance.now() - began))
    : requestAnimationFrame(look);
  look();
})"""


async def seconds_to_open(task_id: str) -> float:
    url, times = f"http://{os.environ['NOETA_HTTP']}", []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        page = await browser.new_page()
        await page.goto(f"{url}/#token={find_target().token}")
        for _ in range(7):
            await page.goto(f"{url}/#/schedules")
            await page.wait_for_selector(".empty strong")
            times.append(await page.evaluate(_OPEN, task_id) / 1000)
    return float(median(times))
