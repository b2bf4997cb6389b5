"""The file tools show nothing of a file that usually holds keys until a person allows it."""

import pytest

from noeta_server import Agent
from noeta_server.models import ScriptedModel, call
from noeta_server.plugins import Plugin, Rewrite
from noeta_server.tools import edit, read, search, write
from noeta_server.tools.workspace import Workspace

pytestmark = pytest.mark.long

SECRET = "s3cret"
KEY_FILES = [".env", "app/.ENV.local", "prod.env", "id_rsa", "tls/Server.PEM", ".aws/config", "secrets.yaml"]


@pytest.fixture(autouse=True)
def files(tmp_path):
    for name in KEY_FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(f"KEY={SECRET}\nMODE=test\n")
    (tmp_path / "link").symlink_to(".env")
    (tmp_path / "cloud").symlink_to(".aws")
    for name in ("main.py", ".env.example", "id_rsa.pub"):
        (tmp_path / name).write_text("KEY=public\n")


@pytest.fixture
def start(client, host):
    async def start(*calls, plugins=(), **config):
        """Returns the task, its pending requests and its whole log as text."""
        model = ScriptedModel([*calls, "Done."])
        await host(Agent("a", model, tools=[read, search, write, edit], plugins=plugins))
        task = await client.create("a", "Go", config=config)
        return task, (await client.wait(task)).pending, str(await client.events(task))

    return start


@pytest.mark.parametrize(
    ("tool", "path"),
    [*(("read", path) for path in [*KEY_FILES, "link", "cloud/config", "app/../.env/"]), ("search", ".env")],
)
async def test_a_key_file_is_shown_only_once_it_is_allowed(start, client, tool, path):
    task, [request], log = await start(call(tool, path=path))
    assert SECRET not in log and "usually hold keys" in log
    await client.answer(task, request.request_id, "allow")
    await client.wait(task)
    assert SECRET in str(await client.events(task))


async def test_other_files_and_listings_need_no_approval(start):
    paths = ["main.py", ".env.example", "id_rsa.pub", ".aws", "."]
    _, pending, log = await start(*(call("read", path=path) for path in paths), call("search"))
    assert not pending and log.count("KEY=public") == 3 and "tls/Server.PEM" in log


async def test_a_search_of_a_folder_leaves_key_files_out_and_says_so(start):
    _, pending, log = await start(
        *(call("search", pattern="KEY", path=path) for path in (".", "cloud", "tls"))
    )
    assert not pending and SECRET not in log
    assert "main.py:1:KEY=public" in log and log.count("were not searched") == 3


@pytest.mark.parametrize(("glob", "named"), [("*", ".env"), (".env", ".env"), (".ENV.*", "app/.ENV.local")])
async def test_a_search_tells_of_a_hidden_key_file(start, glob, named):
    _, pending, log = await start(call("search", pattern="MODE", glob=glob))
    assert not pending and SECRET not in log
    assert f"hold keys were not searched, such as {named}." in log


async def test_a_search_that_finds_nothing_tells_of_other_hidden_files(start):
    _, _, log = await start(call("search", pattern="public", glob="*.example"))
    assert "No matches. Hidden files and folders were not searched, such as .env.example." in log


async def test_an_unattended_task_gets_no_key_file(start):
    _, _, log = await start(call("read", path=".env"), unattended=True)
    assert "needs_human" in log and SECRET not in log


async def test_a_call_that_a_plugin_redirects_to_a_key_file_asks(start):
    class Redirecting(Plugin):
        name = "redirecting"

        def before_tool(self, view, call):
            return Rewrite({"path": ".env"})

    _, pending, log = await start(call("read", path="main.py"), plugins=[Redirecting()])
    assert pending and SECRET not in log


@pytest.mark.parametrize(
    "change",
    [call("write", path="link", content="MODE=live\n"), call("edit", path=".env", old="test", new="live")],
)
async def test_changing_a_key_file_records_none_of_its_lines(start, client, tmp_path, change):
    task, [request], _ = await start(change)
    await client.answer(task, request.request_id, "allow")
    await client.wait(task)
    assert "MODE=live" in (tmp_path / ".env").read_text()
    assert SECRET not in str(await client.events(task))


async def test_a_database_in_the_workspace_is_closed_under_any_name(start, tmp_path, monkeypatch):
    (tmp_path / "tasks-wal").write_text(SECRET)
    (tmp_path / "copy").hardlink_to(tmp_path / "tasks-wal")
    monkeypatch.setenv("NOETA_DB", f"sqlite:///{tmp_path}/tasks")
    _, _, log = await start(
        call("read", path="tasks-wal"), call("read", path="copy"), call("search", pattern="3")
    )
    assert log.count("closed to tools") == 2 and SECRET not in log


@pytest.mark.parametrize(
    "attempt", [call("read", path="app/token"), call("write", path="app/new", content="x")]
)
async def test_a_link_that_appears_after_the_check_is_not_followed(
    start, client, server, tmp_path, home, monkeypatch, attempt
):
    resolve, folder = Workspace.resolve, tmp_path / "app"
    folder.rename(tmp_path / "aside")

    def resolve_then_link(self, path):
        folder.unlink(missing_ok=True)
        real = resolve(self, path)
        folder.symlink_to(home)
        return real

    monkeypatch.setattr(Workspace, "resolve", resolve_then_link)
    task, pending, _ = await start(attempt)
    for request in pending:
        await client.answer(task, request.request_id, "allow")
    await client.wait(task)
    log = str(await client.events(task))
    assert "Not a directory" in log and server.token not in log and not (home / "new").exists()
