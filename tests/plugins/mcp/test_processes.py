import asyncio
import json
import socket
import subprocess
import sys
from functools import partial

import mcp
import psutil
import pytest

from noeta_client import v1 as pb
from noeta_client.content import text_of
from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins.mcp import McpServer
from noeta_server.startup import StartupError
from tests.support.agents import crash, results
from tests.support.servers.processes import assert_all_exit
from tests.support.tools import ROOT

pytestmark = pytest.mark.long

COMMAND = [sys.executable, str(ROOT / "tests/support/servers/mcp_server.py")]


class Web:
    """The HTTP server. The test holds the port, so a request waits for the process to start."""

    def __init__(self, listener):
        self.listener = listener
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        self.options = {"url": url, "headers": {"Authorization": "Bearer sesame"}}
        self.start()

    def start(self):
        number = self.listener.fileno()
        self.process = subprocess.Popen([*COMMAND, str(number)], pass_fds=[number])

    def kill(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def web():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        running = Web(listener)
        yield running
        running.kill()


@pytest.fixture(params=["stdio", "http"])
def options(request):
    return request.getfixturevalue("web").options if request.param == "http" else {"command": COMMAND}


@pytest.fixture
def start(client, host):
    """Hosts a plugin, and returns a function that has a new task make one call."""

    class Caller(ScriptedModel):
        async def complete(self, request, stream):
            return await ScriptedModel([[self.block], "Done."]).complete(request, stream)

    async def hosting(plugin):
        model = Caller(["Done."])

        async def use(name, **arguments):
            model.block = call(name, **arguments)
            task_id = await client.create("a", "Go")
            await client.wait(task_id)
            use.log = await client.events(task_id)
            return next(iter(results(use.log)), None)

        use.runner = await host(Agent("a", model, plugins=[plugin]))
        return use

    return hosting


def text(finished):
    return text_of(finished.result.content)


async def test_a_third_party_server(start):
    use = await start(McpServer("time", command=[sys.executable, "-m", "mcp_server_time"], approval=False))
    zones = {"source_timezone": "UTC", "target_timezone": "Asia/Tokyo"}
    assert "T21:00:00+09:00" in text(await use("time__convert_time", time="12:00", **zones))
    assert (await use("time__convert_time", time="noon", **zones)).result.is_error


async def test_arguments_results_and_names(start, options):
    plugin = McpServer("s", approval=False, **options)
    use = await start(plugin)
    assert text(await use("s__successor", n=2**70)) == str(2**70 + 1)
    assert "sesame" not in str(use.log)
    assert "Invalid arguments for s__successor: $.n" in text(await use("s__successor", n="1"))
    [block] = (await use("s__picture")).result.content
    assert block.image == pb.Image(media_type="image/png", data=b"\x89PNG\r\n\x1a\n")
    assert json.loads(text(await use("s__structured"))) == {"n": 2**70}
    failed = await use("s__fail")
    assert failed.result.is_error and not failed.meta_json
    odd = [tool.name for tool in plugin.tools if tool.name.startswith(("s__a", "s__x"))]
    assert [text(await use(name)) for name in odd] == ["a.b", "a/b", "a_b", "x" * 70 + "1", "x" * 70 + "2"]


async def test_defaults_trust_nothing(start, monkeypatch):
    monkeypatch.setenv("NOETA_TOKEN", "secret")
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    plugin = McpServer("s", command=COMMAND)
    use = await start(plugin)
    assert await use("s__successor", n=1) is None
    assert not any(tool.read_only or tool.retry_safe or not tool.approval for tool in plugin.tools)
    await crash(use.runner)
    use = await start(McpServer("s", command=COMMAND, env={"MINE": "sesame"}, approval=["fail"]))
    assert await use("s__fail") is None
    seen = set(text(await use("s__variables")).split())
    assert seen & {"MINE", "NOETA_TOKEN", "OPENAI_API_KEY"} == {"MINE"}
    assert "sesame" not in str(use.log)


async def test_a_process_that_died_between_calls_is_replaced_and_the_last_is_stopped(start):
    use = await start(McpServer("s", command=COMMAND, approval=False))
    first = psutil.Process(int(text(await use("s__pid"))))
    first.kill()
    assert_all_exit([first])
    second = psutil.Process(int(text(await use("s__pid"))))
    assert second != first
    await crash(use.runner)
    assert_all_exit([second])


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_cancel_reaches_a_process(client, host, mode, monkeypatch):
    monkeypatch.setattr("noeta_server.plugins.mcp.session.Client", partial(mcp.Client, mode=mode))
    plugin = McpServer("s", command=COMMAND, approval=False)
    heard = asyncio.Queue()
    async with await asyncio.start_server(lambda *ends: heard.put_nowait(ends), "127.0.0.1", 0) as listener:
        port = listener.sockets[0].getsockname()[1]
        await host(Agent("a", ScriptedModel([call("s__stay_connected", port=port)]), plugins=[plugin]))
        task_id = await client.create("a", "Go")
        reader, writer = await heard.get()
        await client.cancel(task_id)
        assert await reader.read() == b"cancelled"
        writer.close()


async def test_a_command_that_fails_at_first_is_started_again(start, tmp_path):
    flaky = ["sh", "-c", 'test -e "$0" && exec "$@"; touch "$0"', tmp_path / "tried", *COMMAND]
    use = await start(McpServer("s", command=flaky, approval=False))
    assert text(await use("s__successor", n=1)) == "2"


async def test_a_call_lost_in_flight_is_not_sent_again(start, options, tmp_path):
    use = await start(McpServer("s", approval=False, **options))
    lost = await use("s__die_once", journal=str(tmp_path / "journal"))
    assert lost.result.is_error and json.loads(lost.meta_json) == {"outcome": "unknown"}
    assert (tmp_path / "journal").read_text() == "x"


async def test_a_call_that_times_out_leaves_the_server_usable(start):
    use = await start(plugin := McpServer("s", command=COMMAND, approval=False, timeout=1))
    assert json.loads((await use("s__hang")).meta_json) == {"outcome": "unknown"}
    for tool in plugin.tools:
        tool.timeout = None
    assert text(await use("s__successor", n=1)) == "2"


async def test_a_retry_safe_call_is_sent_again(start, tmp_path):
    use = await start(McpServer("s", command=COMMAND, approval=False, retry_safe=["die_once"]))
    assert text(await use("s__die_once", journal=str(tmp_path / "journal"))) == "survived"


@pytest.mark.parametrize(
    ("given", "complaint"),
    [
        ({"command": ["./absent"]}, "no program './absent'"),
        ({"command": COMMAND, "approval": ["fial"]}, "no tool 'fial'"),
    ],
)
async def test_a_failure_to_start_is_one_line(start, given, complaint):
    with pytest.raises(StartupError, match=rf"^MCP server 's': .*{complaint}.*\Z"):
        await start(McpServer("s", **given))


@pytest.mark.parametrize(
    "given", [{}, {"command": "a b"}, {"url": "x"}, {"command": ["a"], "approval": "pay"}]
)
def test_bad_options_are_refused(given):
    with pytest.raises(ValueError, match="MCP server 's'"):
        McpServer("s", **given)


def test_a_server_that_ignores_closed_input_dies_with_a_killed_runner(cluster):
    (cluster.workspace / "app.py").write_text(
        "from noeta_server import Agent\n"
        "from noeta_server.models import ScriptedModel\n"
        "from noeta_server.plugins.mcp import McpServer\n"
        f"plugin = McpServer('s', command={[*COMMAND, 'stubborn']!r})\n"
        "agent = Agent('a', ScriptedModel(['Hi']), plugins=[plugin])\n"
    )
    cluster.store()
    runner = cluster.runner("app.py")
    children = runner.children()
    assert children
    runner.kill()
    assert_all_exit(children)
    assert runner.wait() and "fork" not in runner.output
