"""The console's timeline and waves."""

import io

import pytest
from playwright.sync_api import expect

from noeta_client import codec
from noeta_client import v1 as pb
from tests.support.stores import blocked, of_run
from tests.web.console.app import MARKUP, SHOWN_MARKUP
from tests.web.console.driving import press, press_tab, show

pytestmark = pytest.mark.long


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
