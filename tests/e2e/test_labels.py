"""Labels and the filter, through the clients, HTTP and the command line."""

import asyncio
import io
import json
import os
import pty
import sys
from datetime import datetime, timedelta

import httpx2
import pytest

from noeta_client import InvalidRequest, TaskNotFound, TooLarge
from noeta_server import Agent
from noeta_server.models import ScriptedModel

C41 = {"customer": "c41"}


@pytest.fixture
async def done(client, host):
    """The ids of two tasks that have ended, of which the first has a label."""
    await host(Agent("desk", ScriptedModel(["Done."])))
    return [(await client.run("desk", "My Kettle", labels=labels)).task_id for labels in (C41, None)]


async def test_bad_labels_and_filters_are_refused(client, done):
    for labels in ({"a b": "c"}, {"": "c"}, {"a": ""}, {"a": 1}, {"a": None}, {"a": "\0"}, ["a=b"]):
        with pytest.raises(InvalidRequest, match="label"):
            await client.create("desk", labels=labels)
    for labels in ({"a": "x" * 257}, {f"k{n}": "v" for n in range(17)}):
        with pytest.raises(TooLarge, match="label"):
            await client.create("desk", labels=labels)
    for where in (
        {},
        {"labels": {}},
        {"text": "*"},
        {"since": float("nan")},
        {"agent": "desk", "label": C41},
        {"agent": "", "since": 0},
    ):
        with pytest.raises(InvalidRequest):
            await client.delete_many(**where)
    with pytest.raises(TaskNotFound, match="dedupe key 'none'"):
        await client.get(dedupe_key="none")
    assert len(await client.tasks()) == 2


async def test_labels_and_words_survive_export_and_import(client, done):
    exported = b"".join([chunk async for chunk in client.export()])
    counts = []
    assert (await client.delete_many(labels=C41, confirm=counts.append)).done == 0
    assert (await client.delete_many(labels=C41)).done == 1
    assert counts == [1] and [task.id for task in await client.tasks(text="kettle")] == done[1:]
    await client.import_file(io.BytesIO(exported))

    (task,) = await client.tasks(labels=C41, text="kettle", since=datetime.now() - timedelta(hours=1))
    assert (task.id, task.labels) == (done[0], C41)
    assert not [each async for report in client.verify() for each in report.problems]


async def test_over_http(server, web, done):
    headers = {"Authorization": f"Bearer {server.token}"}
    async with httpx2.AsyncClient(
        base_url=f"http://{web.address}/v1", headers=headers, trust_env=False, timeout=None
    ) as http:
        await http.post("/tasks", json={"agent": "desk", "labels": {"customer": "a=b"}, "dedupe_key": "k/1"})
        assert (await http.get("/task?dedupe_key=k/1")).json()["labels"] == {"customer": "a=b"}
        listed = await http.get("/tasks?label=customer=c41&text=KETTLE&since=1.5")
        assert [task["id"] for task in listed.json()["tasks"]] == done[:1]
        groups = (await http.get("/usage?by=customer&status=done")).json()["groups"]
        assert [group.get("value") for group in groups] == [None, "c41"]
        for query in ("", "label=customer", "agent=desk&lable=a=b", "agent=desk&text="):
            assert (await http.post(f"/bulk/delete?{query}")).status_code == 400
        assert (await http.post("/bulk/delete?agent=desk", json={"dry_run": True})).status_code == 400
        assert (await http.post("/bulk/delete?agent=desk&dry_run=true")).json()["matched"] == 2
        assert (await http.post("/bulk/cancel?label=customer=a=b")).json()["done"] == 1


@pytest.mark.long
async def test_on_the_command_line(client, noeta, done):
    assert (await noeta("run", "--agent", "desk", "--label", "customer=c42", "Hello"))[0] == 0
    _, listed = await noeta("tasks", "--label", "customer=c41", "--since", "1h", "--text", "kettle", "--json")
    assert json.loads(listed)["id"] == done[0]
    _, used = await noeta("usage", "--by", "customer")
    assert [line.split("\t")[:2] for line in used.splitlines()] == [
        ["(none)", "1"],
        ["c41", "1"],
        ["c42", "1"],
    ]
    assert (await noeta("delete"))[0] == (await noeta("delete", done[0], "--dry-run"))[0] == 2
    assert await noeta("delete", "--label", "customer=c42") == (0, "tasks to delete: 1\ntasks deleted: 1\n")
    await client.create("desk")
    assert await noeta("cancel", "--agent", "desk") == (0, "tasks to cancel: 1\ntasks asked to stop: 1\n")


@pytest.mark.long
@pytest.mark.parametrize(("typed", "left"), [(b"\n", 2), (b"y\n", 0)])
async def test_a_terminal_is_asked_first(server, client, done, typed, left):
    keyboard, terminal = pty.openpty()
    os.write(keyboard, typed)
    command = (
        "-m",
        "noeta_server",
        "delete",
        "--agent",
        "desk",
        "--store",
        server.address,
        f"--token={server.token}",
    )
    process = await asyncio.create_subprocess_exec(
        sys.executable, *command, stdin=terminal, stderr=asyncio.subprocess.PIPE
    )
    _, asked = await process.communicate()
    os.close(keyboard)
    os.close(terminal)

    assert b"tasks to delete: 2\nGo on?" in asked
    assert len(await client.tasks()) == left
