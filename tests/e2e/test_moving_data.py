"""Export, import and backup, between real stores."""

import asyncio
import io
import json
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest

from noeta_client import Client, codec
from noeta_client import v1 as pb
from noeta_client.connection import find_target
from noeta_client.errors import InvalidRequest, TaskNotFound
from noeta_server import Agent, Runner, RunnerSettings, tool
from noeta_server.models import ScriptedModel, call
from noeta_server.programs.agent.definition import LoadedAgent
from noeta_server.programs.agent.program import AgentProgram
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.runner.link import Link
from noeta_server.runner.pickup import Pickup
from tests.support.data import exported, problems
from tests.support.stores import of_run


@tool(approval=True)
async def pay() -> str:
    return "paid"


def heard(request):
    return "|".join(m.content[0].text for m in request.messages[::2])


ECHO = Agent("echo", model=ScriptedModel(heard))
DESK = Agent("desk", model=ScriptedModel([call("pay"), "Paid."]), tools=[pay])
BOSS = Agent(
    "boss", model=ScriptedModel([call("delegate", agent="desk", task="Pay"), "Done."]), subagents=[DESK]
)
BLOB = bytes(range(256)) * 5000


@pytest.fixture
def elsewhere(tmp_path):
    @asynccontextmanager
    async def start(db_url=None):
        home = tmp_path / "elsewhere"
        async with serve_store(StoreSettings(home=home, listen="127.0.0.1:0", db_url=db_url)) as store:
            settings = RunnerSettings(address=store.address, token=store.token, home=home, workspace=tmp_path)
            async with Client(store.address, token=store.token) as client:
                yield client, lambda *agents: Runner(agents, settings)

    return start


@pytest.fixture(params=["sqlite", "postgresql"])
def target_url(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgresql" else None


async def imported(client, data, **options):
    return await client.import_file(io.BytesIO(data), **options)


async def say(client, task_id, text):
    await client.send(task_id, text)
    return (await client.wait(task_id)).answer


async def answered(client, text, **options):
    task_id = await client.create("echo", text, **options)
    await client.wait(task_id)
    return task_id


@pytest.mark.long
async def test_a_whole_store_moves_and_its_tasks_resume(client, host, elsewhere, target_url):
    await host(ECHO, BOSS, DESK)
    waiting = await client.run("boss", "Go", config={"budget": {"tokens": 10**6}})
    source = await answered(client, "a", config={"one_shot": True})
    blob = await client.put_blob(BLOB, task_id=source)
    fork = await answered(client, "b", history_from=source)
    await client.delete(source)
    unread = await client.create("echo", "nul \0", queue="idle", dedupe_key="k")
    await client.send(unread, "more", dedupe_key="m")
    await client.put_schedule("yearly", "0 0 1 1 *", "echo", "hi")
    data = await exported(client)

    async with elsewhere(db_url=target_url) as (there, runner):
        done = await imported(there, data)
        assert (done.tasks, done.schedules, done.skipped) == (4, 1, 0)
        assert await problems(there) == []
        for task_id in (waiting.task_id, fork, unread):
            assert await there.events(task_id) == await client.events(task_id)
        assert await there.schedules() == await client.schedules()
        assert await there.get_blob(blob) == BLOB
        assert await there.create("echo", "nul \0", queue="idle", dedupe_key="k") == unread
        await there.send(unread, "more", dedupe_key="m")
        assert (await exported(there, unread)).count(b'{"post":') == 2
        with pytest.raises(TaskNotFound):
            await there.events(source)
        async with runner(ECHO, BOSS, DESK):
            (request,) = waiting.pending
            await there.answer(request.task_id, request.request_id, decision="allow")
            assert (await there.wait(waiting.task_id)).answer == "Done."
            assert await say(there, fork, "c") == "a|b|c"
        again = await imported(there, data)
        assert (again.tasks, again.schedules, again.skipped) == (0, 0, 4)
        assert await there.delete(waiting.task_id) == 2
        assert await problems(there) == []


async def test_a_fork_is_exported_with_only_what_it_needs_of_its_source(client, host, elsewhere):
    await host(ECHO)
    source = await answered(client, "a")
    fork = await answered(client, "b", history_from=source)
    await say(client, source, "private")
    data = await exported(client, fork)
    assert b"private" not in data
    async with elsewhere() as (there, runner), runner(ECHO):
        assert (await imported(there, data)).tasks == 1
        assert await say(there, fork, "c") == "a|b|c"


async def test_a_fork_continues_its_own_source_after_the_id_is_reused(client, host):
    await host(ECHO)
    source = await answered(client, "old", dedupe_key="k", config={"one_shot": True})
    fork = await client.create("echo", "fork", history_from=source, queue="later")
    await client.delete(source)
    assert await answered(client, "new", dedupe_key="k") == source
    await host(ECHO, queues=("later",))
    assert (await client.wait(fork)).answer == "old|fork"


async def test_a_runners_cache_is_not_taken_for_a_new_task_of_the_same_id(client, host, server):
    await host(ECHO)
    task_id = await answered(client, "old", dedupe_key="k")
    claimed = pb.ClaimedTask(task_id=task_id, last_seq=len(await client.events(task_id)), log_id="first")
    link = Link(find_target(server.address, server.token))
    async with link.channel:
        pickup, program = Pickup(link), AgentProgram(LoadedAgent(ECHO, []))
        pickup.keep(await pickup.load(claimed, program))
        await client.cancel(task_id)
        await client.wait(task_id)
        await client.delete(task_id)
        await answered(client, "new", dedupe_key="k")
        claimed.log_id = "second"
        state = (await pickup.load(claimed, program)).state
    assert state.history.conversation.messages[0].content[0].text == "new"


async def test_a_bare_log_is_the_same_however_it_was_saved(client, host):
    await host(ECHO)
    events = await client.events(await answered(client, "a"))
    lines = [codec.encode(each) for each in events]
    done = await imported(client, b"\n".join(lines))
    assert await client.events(done.task_id) == events
    for variant in (b"\xef\xbb\xbf" + b"\r\n".join(lines) + b"\r\n", b"\n" + b"\n \n".join(lines)):
        again = await imported(client, variant)
        assert (again.task_id, again.tasks, again.skipped) == (done.task_id, 0, 1)
    with pytest.raises(InvalidRequest, match="line 1: the store has a different"):
        await imported(client, b"\n".join(lines).replace(b'"text":"a"', b'"text":"z"'), task_id=done.task_id)
    assert await say(client, done.task_id, "b") == "a|b"
    assert await problems(client) == []


async def test_a_file_in_another_layout_is_told_the_format(client, host):
    await host(ECHO)
    await answered(client, "a")
    lines = (await exported(client)).splitlines()
    array = [json.loads(line) for line in lines]
    for data in (b"\r".join(lines), json.dumps(array, indent=2).encode(), json.dumps(array).encode()):
        with pytest.raises(InvalidRequest, match=r"line 1: .*one JSON object a line, with LF or CRLF"):
            await imported(client, data)


async def test_a_syntax_error_in_a_bare_log_names_no_message_type(client, host):
    await host(ECHO)
    first, second, *_ = map(codec.encode, await client.events(await answered(client, "a")))
    with pytest.raises(InvalidRequest, match="line 2: Cannot read it: JSON is malformed"):
        await imported(client, first + b"\n" + second.replace(b":", b"=", 1))


async def test_a_bad_line_is_named_and_nothing_is_imported(client, host, elsewhere):
    await host(ECHO)
    await answered(client, "a")
    await client.put_blob(b"kept", task_id=await answered(client, "b"))
    lines = (await exported(client)).splitlines()
    last, blob = (max(at for at, line in enumerate(lines) if key in line) for key in (b'"event"', b'"blob"'))
    event = json.loads(lines[last])
    faults = [
        (last, b"{", "Cannot read"),
        (last, b"\xff", "not UTF-8"),
        (last, b"{}", "missing"),
        (last, json.dumps(event | {"seq": 99}).encode(), "gap"),
        (last, json.dumps(event | {"at": "NaN"}).encode(), "finite"),
        (last, json.dumps(event | {"event": {"type": "Nope"}}).encode(), "Nope"),
        (blob, lines[blob].replace(b"a2VwdA==", b"bG9zdA=="), "hash"),
        (len(lines) - 1, b"", "cut short"),
    ]
    async with elsewhere() as (there, _):
        for at, line, cause in faults:
            with pytest.raises(InvalidRequest, match=f"line {at + 1 + bool(line)}: .*{cause}"):
                await imported(there, b"\n".join([b"", *lines[:at], line, *lines[at + 1 :]]))
        assert len((await exported(there)).splitlines()) == 2


async def test_the_commands_back_up_export_delete_and_import(client, host, elsewhere, tmp_path):
    async def noeta(*arguments, **options):
        command = [sys.executable, "-m", "noeta_server", *arguments]
        return await asyncio.to_thread(subprocess.run, command, capture_output=True, **options)

    await host(ECHO)
    task_id = (await client.run("echo", "a")).task_id
    events, copy = await client.events(task_id), tmp_path / "copy.db"
    saved, data = await asyncio.gather(noeta("backup", copy), noeta("export", task_id))
    assert saved.returncode == 0 and copy.stat().st_mode & 0o077 == 0
    refused, deleted = await asyncio.gather(noeta("backup", copy), noeta("delete", task_id))
    assert b"already exists" in refused.stderr and deleted.stdout == b"tasks deleted: 1\n"
    assert json.loads((await noeta("import", "-", "--json", input=data.stdout)).stdout)["tasks"] == 1
    async with elsewhere(f"sqlite:///{copy}") as (there, _):
        assert await there.events(task_id) == await client.events(task_id) == events
        assert await problems(there) == []


async def test_the_blob_of_a_steps_result_lives_as_long_as_any_log_that_needs_it(client, wire):
    run = await wire.claim_new(text="Hi")
    blob_id = await client.put_blob(b'"large"', task_id=run.task_id)
    await wire.append(run, of_run(step_finished={"call": 1, "blob_id": blob_id}))
    await wire.finish(run, "")
    bare = b"\n".join(map(codec.encode, await client.events(run.task_id)))

    await client.import_file(io.BytesIO(bare), task_id="copy")
    await client.delete(run.task_id)
    fork = await client.fork("copy", "Again")
    await wire.finish(await wire.claim(), "")
    await client.delete("copy")
    archive = await exported(client, fork)
    await client.delete(fork)
    with pytest.raises(InvalidRequest, match=blob_id):
        await client.import_file(io.BytesIO(bare))
    await client.import_file(io.BytesIO(archive))
    assert await client.get_blob(blob_id) == b'"large"'
