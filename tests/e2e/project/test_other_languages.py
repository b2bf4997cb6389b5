"""The Go and TypeScript examples, built from the contract and run against a store and a runner."""

import asyncio
import os
import re
import runpy
from asyncio.subprocess import PIPE

import pytest

from noeta_client.contract import keys
from tests.support.examples import go_programs, typescript_client
from tests.support.tools import ROOT

# The first build on a machine compiles gRPC for Go.
pytestmark = [pytest.mark.long, pytest.mark.timeout(600)]

EXACT = '{"id":9007199254740993,"n":3}'
CLIENTS = {"go": lambda: [go_programs() / "client"], "typescript": typescript_client}


@pytest.fixture(scope="module", params=CLIENTS)
def command(request):
    return CLIENTS[request.param]()


@pytest.fixture(scope="module")
def tool_server():
    return go_programs() / "toolserver"


@pytest.fixture
async def logged(tool_server, host, monkeypatch):
    """Hosts examples/app.py on the Go tool server. `await logged(pattern)` reads that server's next line."""
    monkeypatch.setenv("TOOLS_TOKEN", "sesame")
    process = await asyncio.create_subprocess_exec(tool_server, "-listen", "127.0.0.1:0", stderr=PIPE)

    async def expect(pattern):
        line = (await process.stderr.readline()).decode()
        match = re.search(pattern, line)
        assert match, line
        return match

    try:
        monkeypatch.setenv("TOOLS_ADDRESS", (await expect(r"ready on (\S+)"))[1])
        await host(runpy.run_path(str(ROOT / "examples/app.py"))["desk"])
        yield expect
    finally:
        process.kill()
        await process.wait()


async def test_a_client_approves_a_go_tool_and_json_stays_exact(command, server, client, logged):
    async def run(text, typed="", token=server.token):
        env = os.environ | {"NOETA_STORE": server.address, "NOETA_TOKEN": token}
        process = await asyncio.create_subprocess_exec(
            *command, "desk", text, env=env, stdin=PIPE, stdout=PIPE, stderr=PIPE
        )
        output, errors = await process.communicate(typed.encode())
        return process.returncode, (output + errors).decode().splitlines()

    code, lines = await run(f"refund {EXACT}", "n\n")
    assert code == 0 and [line.split()[0] for line in lines] == ["allow", "answer:"]

    # Not the schema's order, nor the alphabet's.
    turned = '{"n":3,"id":9007199254740993}'
    assert await run(f"refund {turned}", "y\n") == (
        0,
        [f"allow refund {turned} [y/N]", f"call: refund {turned}", f"answer: {EXACT}"],
    )
    task_id = (await client.tasks())[0].id
    (call,) = [
        e.event.tool_started.call for e in await client.events(task_id) if e.event.tool_started.call.id
    ]
    # It is the server's first call, so the denied one never arrived.
    await logged(f"refund key={keys.idempotency_key(task_id, call.id)} ")

    code, lines = await run("Hello", token="wrong")
    assert code == 1 and "token" in lines[0]


async def test_a_go_tool_gets_only_valid_input_and_sees_a_cancel(client, logged):
    outcome = await client.run("desk", 'wait {"seconds":"ten"}')
    assert "Invalid arguments for wait: $.seconds" in outcome.answer

    task_id = await client.create("desk", 'wait {"seconds":3600}')
    await logged("wait key=")
    await client.cancel(task_id)
    await logged("wait stopped: context canceled")
    assert (await client.wait(task_id)).status == "cancelled"
