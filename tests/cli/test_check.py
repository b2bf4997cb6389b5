"""`noeta check`, as a pipeline runs it: a real command, with a token that can only read."""

import asyncio
import json
import os
import pty
import sys
from contextlib import suppress
from subprocess import PIPE

import pytest

from noeta_client import v1 as pb
from noeta_server.process.app import load_app
from tests.support.agents import crash
from tests.support.workflows import parked

APP = """
import os, time
from noeta_server import workflow

def charge(cents):
    open({ledger!r}, "a").write(f"{{cents}}\\n")

@workflow
async def shop(ctx, order: str):
    {first}
    await ctx.step("charge", charge, {cents})
    await ctx.signal("go")
"""


@pytest.fixture
def app(tmp_path):
    def write(name, cents=5, first="pass"):
        path = tmp_path / f"{name}.py"
        path.write_text(APP.format(ledger=str(tmp_path / "ledger"), cents=cents, first=first))
        return path

    return write


@pytest.fixture
async def check(server, client):
    token = (await client.create_token("ci", "read")).secret

    async def run(*arguments):
        settings = os.environ | {"NOETA_STORE": server.address, "NOETA_TOKEN": token}
        command = sys.executable, "-m", "noeta_server", "check", *map(str, arguments)
        process = await asyncio.create_subprocess_exec(*command, env=settings, stdout=PIPE, stderr=PIPE)
        out, err = await process.communicate()
        return process.returncode, out.decode(), err.decode()

    return run


@pytest.fixture
async def open_orders(client, host, app, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])

    async def start(*orders):
        runner = await host(*load_app(app("shop_as_deployed")))
        ids = [await client.create("shop", order) for order in orders]
        for task_id in ids:
            await parked(client, task_id)
        await crash(runner)
        return ids

    return start


async def test_json_names_the_task_that_would_block_and_nothing_happens(
    client, app, check, open_orders, tmp_path
):
    (task_id,) = await open_orders("one")
    before = await client.tasks()
    code, out, err = await check(app("new", 6, "print('noise'); os.write(1, b'more')"), "--json")
    found, last = map(json.loads, out.splitlines())
    assert (code, err) == (1, "")
    assert (found["task_id"], found["verdict"], found["cause"]) == (task_id, "blocks", "replay_conflict")
    assert (last["summary"]["open"], last["summary"]["blocks"]) == (1, 1)
    assert (await client.tasks(), (tmp_path / "ledger").read_text()) == (before, "5\n")


@pytest.mark.long
async def test_a_harmless_edit_passes(app, check, open_orders):
    await open_orders("one")
    assert await check(app("new", first="order.upper()")) == (0, "", "1 open task: 1 unaffected\n")


@pytest.mark.long
async def test_a_tasks_text_stays_text(app, check, open_orders):
    (task_id,) = await open_orders("\x1b[2J[red]\tone\nline")
    code, out, _ = await check(app("new", first="raise ValueError(order)"))
    (row,) = [line.split("\t") for line in out.splitlines()]
    assert (code, row[:3]) == (1, [task_id, "shop", "blocks"])
    assert "\\u001b[2J[red] one line" in row[4]


@pytest.mark.long
@pytest.mark.parametrize("hang", ["time.sleep(600)", "[0 for _ in iter(int, 1) if _]"])
async def test_a_run_that_hangs_does_not_keep_the_others_from_being_checked(app, check, open_orders, hang):
    ids = await open_orders("first", "stuck", "last")
    code, out, _ = await check(app("new", first=f"order == 'stuck' and {hang}"), "--timeout=1", "--json")
    found, last = map(json.loads, out.splitlines())
    assert (code, found["task_id"], found["verdict"]) == (5, ids[1], "unchecked")
    assert "new.py, line 10" in found["message"]
    assert last["summary"]["unaffected"] == 2


@pytest.mark.long
async def test_code_that_cannot_be_interrupted_ends_the_check(app, check, open_orders):
    (task_id,) = await open_orders("one")
    stubborn = "while True:\n        try: time.sleep(600)\n        except BaseException: pass"
    code, _, err = await check(app("new", first=stubborn), "--timeout=0.5")
    assert code == 5
    assert task_id in err


@pytest.mark.long
async def test_tasks_that_are_blocked_already_can_be_ignored(client, host, app, check, open_orders):
    (task_id,) = await open_orders("one")
    await host(*load_app(bad := app("shop_gone_wrong", 6)))
    await client.signal(task_id, "go")
    assert (await client.wait(task_id)).blocked.cause == pb.BLOCK_CAUSE_REPLAY_CONFLICT
    assert [(await check(bad, *flags))[0] for flags in ([], ["--ignore-blocked"])] == [1, 0]


@pytest.mark.long
async def test_a_strict_check_fails_on_a_possible_block(app, check, open_orders):
    await open_orders("one")
    later = app("new", 6, "await ctx.signal('go')")
    assert [(await check(later, *flags))[0] for flags in ([], ["--strict"])] == [0, 1]


@pytest.mark.long
async def test_a_check_that_cannot_run_has_its_own_exit_code(app, check):
    code, _, err = await check(app("broken", first="("))
    assert (code, "cannot load" in err) == (5, True)
    code, _, err = await check(app("fine"), "--token=wrong")
    assert (code, "token" in err) == (5, True)


@pytest.mark.long
async def test_a_terminal_gets_a_progress_bar_and_a_short_table(server, app, open_orders):
    await open_orders(*map(str, range(21)))
    flags = f"--store={server.address}", f"--token={server.token}"
    command = sys.executable, "-m", "noeta_server", "check", app("new", 6), *flags
    ours, theirs = pty.openpty()
    wide = os.environ | {"COLUMNS": "120"}
    process = await asyncio.create_subprocess_exec(*command, env=wide, stdout=theirs, stderr=theirs)
    os.close(theirs)
    screen = b""
    # Reading a terminal that its command has left raises an error.
    with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
        while chunk := await asyncio.to_thread(terminal.read, 4096):
            screen += chunk
    assert await process.wait() == 1
    assert b"checking [" in screen
    assert (screen.count(b"step 'charge'"), b"21 would block" in screen) == (20, True)
