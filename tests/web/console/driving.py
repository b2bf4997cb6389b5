"""A running console, and the steps that its tests share."""

from playwright.sync_api import expect


class Site:
    """One `noeta serve`, which keeps its ports when it starts again."""

    def __init__(self, cluster, app):
        self.cluster, self.app, self.host = cluster, app, "127.0.0.1:0"
        self.start()
        self.client = cluster.client()

    def start(self):
        listen = self.cluster.address or "127.0.0.1:0"
        self.process = self.cluster.start("serve", self.app, "--listen", listen, "--http", self.host).ready()
        self.cluster.address = self.process.address
        self.link, self.host = self.process.expect(r"http://([^/\s]+)/#link=\S+").group(0, 1)
        self.url = f"http://{self.host}"


def press(page, name):
    # A form ignores presses until its last one is answered, and the events of that one may show first.
    expect(page.locator("form[aria-busy]")).to_have_count(0)
    page.get_by_role("button", name=name, exact=True).click()


def press_tab(page, name):
    page.get_by_role("tab", name=name).click()


def show(page, site, task_id):
    page.goto(f"{site.url}/#/tasks/{task_id}")
    expect(page.locator(".task-head")).to_contain_text(task_id)
