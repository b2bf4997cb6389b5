"""Calls to an HTTP server: how each fails, is cancelled, and gets its headers and its result."""

import asyncio
import base64
import json
import logging

import pytest

from tests.support.mcp_tasks import begin, caller, is_unknown, result_of, text, use

both_protocols = pytest.mark.parametrize("site", ["current", "legacy"], indirect=True)
LEGACY_IS_LONG = ["current", pytest.param("legacy", marks=pytest.mark.long)]


@pytest.mark.parametrize(
    ("site", "calls"),
    [
        ("current", 3),
        pytest.param("legacy", 120, marks=pytest.mark.long),
        pytest.param("current", 1000, marks=pytest.mark.long),
    ],
    indirect=["site"],
)
async def test_only_calls_whose_connections_drop_are_unknown(site, client, host, calls):
    await host(caller(site), concurrency=calls)
    tasks = await asyncio.gather(*(begin(client, "hold", n=n) for n in range(calls)))
    # Every call is running on the server at the same moment.
    peers = dict([await site.held.get() for _ in tasks])
    dropped = range(0, calls, 20)
    site.drop({peers[n] for n in dropped})
    for n in dropped:
        assert is_unknown(await result_of(client, tasks[n]))
    site.release.set()
    finished = await asyncio.gather(*(result_of(client, task_id) for task_id in tasks))
    assert [n for n, each in enumerate(finished) if is_unknown(each)] == list(dropped)
    assert all(text(each) == str(n) for n, each in enumerate(finished) if n not in dropped)
    assert [method for method, _ in site.posts].count("tools/call") == calls


@pytest.mark.parametrize("site", LEGACY_IS_LONG, indirect=True)
async def test_a_refusal_is_shown_as_one_and_spares_other_calls(site, client, host):
    await host(caller(site))
    other = await begin(client, "hold", n=1)
    await site.held.get()
    for status, detail in ((401, "Unauthorized"), (403, "Forbidden"), (429, "try again in 7 s")):
        site.forced["tools/call"] = status
        refused = await use(client, "echo", text="hi")
        assert refused.result.is_error and not is_unknown(refused)
        assert all(part in text(refused) for part in ("did not run", f"HTTP {status}", detail))
    site.forced["tools/call"] = 502
    assert is_unknown(await use(client, "echo", text="hi"))
    site.release.set()
    assert text(await result_of(client, other)) == "1"


@pytest.mark.long
@both_protocols
async def test_a_call_to_a_server_that_is_down_is_not_unknown_and_a_restart_heals_it(site, client, host):
    await host(caller(site))
    await site.stop()
    await site.start()
    assert text(await use(client, "echo", text="hi")) == "hi"
    await site.stop()
    unsent = await use(client, "echo", text="hi")
    assert text(unsent).startswith("This call was not sent.") and not is_unknown(unsent)
    await site.start()
    assert text(await use(client, "echo", text="hi")) == "hi"


@both_protocols
@pytest.mark.parametrize(
    "options", [{}, pytest.param({"task_headers": lambda ctx: {}}, marks=pytest.mark.long)]
)
async def test_a_cancel_and_a_stop_reach_the_server(site, client, host, options):
    await host(caller(site, **options))
    for n, turn_only in enumerate((False, True)):
        task_id = await begin(client, "hold", n=n)
        await site.held.get()
        await client.cancel(task_id, turn_only=turn_only)
        assert await site.cancelled.get() == n


@pytest.mark.long
@both_protocols
async def test_a_timeout_reaches_the_server(site, client, host):
    await host(caller(site, timeout=0.5))
    # On a stalled machine, a call can time out before it reaches the server.
    while site.held.empty():
        assert is_unknown(await use(client, "hold", n=1))
    assert await site.cancelled.get() == 1


@pytest.mark.parametrize("site", LEGACY_IS_LONG, indirect=True)
async def test_each_call_has_only_its_own_tasks_headers(site, client, host, caplog):
    def headers(ctx):
        return {"authorization": f"Bearer {ctx.secrets['token']}"}

    caplog.set_level(logging.DEBUG, "httpx2")
    await host(caller(site, headers={"Authorization": "Bearer shared"}, task_headers=headers))
    tokens = ["token-of-ann", "token-of-bob"]
    tasks = [await begin(client, "hold", n=1, secrets={"token": token}) for token in tokens]
    for _ in tasks:
        await site.held.get()
    site.release.set()
    for task_id in tasks:
        assert text(await result_of(client, task_id)) == "1"
        assert "token-of" not in str(await client.events(task_id)) + caplog.text

    missing = await use(client, "echo", text="hi")
    assert "was not sent" in text(missing) and "no secret named 'token'" in text(missing)
    broken = await use(client, "echo", text="hi", secrets={"token": "two\nlines here"})
    assert "one line of ASCII" in text(broken)
    calls = [sent for method, sent in site.posts if method == "tools/call"]
    assert sorted(sent["authorization"] for sent in calls) == [f"Bearer {token}" for token in tokens]
    owners = {(sent.get("mcp-session-id"), sent["authorization"]) for _, sent in site.posts}
    sessions = [session for session, _ in owners if session]
    assert len(sessions) == len(set(sessions)) == (3 if site.legacy else 0)


@pytest.mark.parametrize("site", LEGACY_IS_LONG, indirect=True)
async def test_every_kind_of_content(site, client, host):
    def blob(media_type, data):
        resource = {"uri": "file:///x", "mimeType": media_type, "blob": base64.b64encode(data).decode()}
        return {"type": "resource", "resource": resource}

    await host(caller(site))
    site.forced["tools/call"] = lambda _: {"structuredContent": {"n": 2**70}}
    only = await use(client, "echo", text="")
    assert json.loads(text(only)) == json.loads(only.meta_json)["structured"] == {"n": 2**70}

    content = [
        {"type": "resource_link", "name": "a", "uri": "file:///a", "description": "The report."},
        {"type": "resource", "resource": {"uri": "file:///b", "text": "Plain."}},
        blob("text/csv", b"1,2"),
        blob("application/zip", b"PK"),
        {"type": "audio", "mimeType": "audio/wav", "data": ""},
        {"type": "hologram"},
        blob("image/png", b"\x89PNG\r\n\x1a\n"),
    ]
    site.forced["tools/call"] = lambda _: {"content": content}
    mixed = await use(client, "echo", text="")
    assert "".join(block.text for block in mixed.result.content[:6]).splitlines()[:6] == [
        "[a: file:///a] The report.",
        "Plain.",
        "1,2",
        "[The result held application/zip content from file:///x that cannot be shown.]",
        "[The result held audio/wav content that cannot be shown.]",
        "[The result held hologram content that cannot be read.]",
    ]
    assert mixed.result.content[-1].image.media_type == "image/png"
