"""Secrets reach the tools and steps that work for their sender, and appear nowhere else."""

import asyncio
import hashlib
import json
import logging
from contextlib import asynccontextmanager
from urllib.parse import quote_plus

import pytest

from noeta_client import Client, codec
from noeta_client import v1 as pb
from noeta_client.errors import ClaimLost, InvalidRequest
from noeta_server import Agent, Runner, RunnerSettings, ToolContext, ToolOutput, tool, workflow
from noeta_server.kernel.task.events import ERROR_CHARS
from noeta_server.models import ScriptedModel, call
from noeta_server.rpc.server import StoreSettings, serve_store
from noeta_server.store import ROOT, open_store
from noeta_server.store.db.tables import metadata
from noeta_server.testing import tool_context
from tests.e2e.requests.test_context import answers, desk
from tests.support.agents import Gate, results

# Every escaped form of the secret still contains this, and so does any piece that a cut leaves.
PLANTED = "Zq7planted"
SECRET = f"{PLANTED} \"a'b\\/é&"


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.long)])
def db_url(request, home):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return f"sqlite:///{home}/noeta.db"


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def forms(secret):
    return f"{secret} {secret!r} {json.dumps(secret)} {quote_plus(secret)} {secret.encode()}"


@tool
async def prove(ctx: ToolContext) -> str:
    return digest(ctx.secrets["key"])


@tool
async def tell(ctx: ToolContext) -> ToolOutput:
    secret = ctx.secrets["key"]
    ctx.notify(forms(secret), data={secret: [secret]})
    return ToolOutput(forms(secret) * 3000, meta={"key": secret, "pin": int(ctx.secrets["pin"])})


@tool
async def blurt(ctx: ToolContext) -> str:
    raise ValueError(forms(ctx.secrets["key"]))


@workflow
async def careless(ctx, text):
    def cut():
        raise ValueError("x" * (ERROR_CHARS - len("ValueError: ") - len(PLANTED) - 2) + ctx.secrets["key"])

    if text == "first":
        await ctx.task("leaky", "go")
        await ctx.step("large", lambda: [forms(ctx.secrets["key"])] * 6000)
        await asyncio.gather(ctx.step("cut", cut), return_exceptions=True)
        await ctx.continue_as_new("second")
    return await ctx.step("small", lambda: f"{digest(ctx.secrets['key'])} {ctx.secrets['key']}")


@asynccontextmanager
async def running(home, db_url, *agents):
    async with serve_store(StoreSettings(home=home, db_url=db_url, listen="127.0.0.1:0")) as store:
        settings = RunnerSettings(address=store.address, token=store.token, home=home, workspace=home.parent)
        async with Runner(agents, settings), Client(store.address, token=store.token) as client:
            yield client


async def test_a_planted_secret_is_found_nowhere_and_is_erased(home, db_url, caplog, monkeypatch):
    monkeypatch.setenv("NOETA_LOG_ERROR_TEXT", "1")
    caplog.set_level(logging.INFO)
    leaky = Agent("leaky", ScriptedModel([call("tell"), call("blurt"), "Done."]), tools=[tell, blurt])
    async with running(home, db_url, careless, leaky, desk(prove)) as client:
        outcome = await client.run("careless", "first", secrets={"key": SECRET, "pin": "918273645"})
        assert outcome.answer == f"{digest(SECRET)} [secret]"
        chat = await client.create("desk")
        await client.send(chat, "prove", secrets={"key": SECRET})
        assert await answers(client, chat) == [digest(SECRET)]

        seen = [caplog.text, repr(outcome)]
        blobs = []
        for task in await client.tasks():
            for each in await client.events(task.id):
                seen.append(str(codec.encode(each)))
                step = each.event.extension_recorded.workflow.step_finished
                blobs += filter(None, [each.event.tool_finished.result.blob_id, step.blob_id])
        assert len(blobs) == 2
        assert "ValueError: [secret]" in caplog.text
        seen += [str(await client.get_blob(blob)) for blob in blobs]
        seen += [str(chunk) async for chunk in client.export()]
        if db_url.startswith("sqlite"):
            seen.append(str(b"".join([chunk async for chunk in client.backup()])))
        seen += [str(path.read_bytes()) for path in home.iterdir() if path.is_file()]
    async with open_store(db_url) as store:
        await store.janitor.erase_secrets()
        tables = await store._read(
            lambda db: {t.name: db.execute(t.select()).all() for t in metadata.sorted_tables}
        )
        assert [row.task_id for row in tables["secrets"]] == [chat]
        seen += [str(tuple(row)) for rows in tables.values() for row in rows]
        with pytest.raises(ClaimLost):
            await store.get_secrets(ROOT, pb.GetSecretsRequest(lease=pb.Lease(task_id=chat, epoch=1), seq=1))
    assert not [text[:200] for text in seen if PLANTED in text or "918273645" in text]


async def test_each_message_has_its_own_secrets(client, host):
    gate = Gate()
    await host(desk(prove, gate.tool))
    task = await client.create("desk", "hold", secrets={"key": "the owner's key"})
    await gate.entered.wait()
    await client.send(task, "prove", secrets={"key": "the key of Ann"})
    await client.send(task, "prove", secrets={"key": "the key of Bob"})
    await client.send(task, "prove")
    await client.send(task, "prove", context={"user": "eve"})
    gate.open()
    _, *proofs, stranger = await answers(client, task)
    assert proofs == [digest("the key of Ann"), digest("the key of Bob"), digest("the owner's key")]
    assert "no secret named 'key'" in stranger


async def test_a_tool_called_directly_can_be_given_secrets():
    context = tool_context(secrets={"key": SECRET})
    assert await prove.function(context) == digest(SECRET)
    assert PLANTED not in repr(context.secrets)


async def test_a_fork_has_only_the_secrets_that_it_is_given(client, host):
    await host(desk(prove))
    task = await client.create("desk", "prove", secrets={"key": SECRET})
    await client.wait(task)
    assert "no secret named 'key'" in (await client.wait(await client.fork(task, "prove"))).answer
    given = await client.fork(task, "prove", secrets={"key": "another key"})
    assert (await client.wait(given)).answer == digest("another key")


async def test_a_retry_keeps_the_context_and_takes_new_secrets(client, host):
    @workflow
    async def pay(ctx, text):
        def charge():
            if ctx.secrets["key"] == "an expired key":
                raise PermissionError
            return digest(ctx.secrets["key"])

        return f"{ctx.context['user']} {await ctx.step('charge', charge)}"

    await host(pay)
    failed = await client.run("pay", "go", context={"user": "ann"}, secrets={"key": "an expired key"})
    assert "no secret named 'key'" in (await client.wait(await client.retry(failed.task_id))).error
    retried = await client.retry(failed.task_id, secrets={"key": SECRET})
    assert (await client.wait(retried)).answer == f"ann {digest(SECRET)}"


async def test_the_wrong_key_is_refused_and_loses_nothing(home, db_url, monkeypatch):
    async with running(home, db_url, desk(prove)) as client:
        task = await client.create("desk", secrets={"key": SECRET})
    monkeypatch.setenv("NOETA_SECRETS_KEY", "k" * 32)
    async with running(home, db_url, desk(prove)) as client:
        with pytest.raises(InvalidRequest, match="wrong key"):
            await client.create("desk", secrets={"key": SECRET})
        await client.send(task, "prove")
        assert "wrong key" in (await client.wait(task)).blocked.message
        assert not results(await client.events(task))
    monkeypatch.setenv("NOETA_SECRETS_KEY", (home / "secrets.key").read_text())
    async with running(home, db_url, desk(prove)) as client:
        await client.resume(task)
        assert (await client.wait(task)).answer == digest(SECRET)


@pytest.mark.parametrize("bad", [{"key": "Zq7"}, {"key": [SECRET]}, {"key": SECRET.encode()}, SECRET])
async def test_a_refusal_does_not_quote_the_secret(client, bad):
    with pytest.raises(InvalidRequest, match="secret") as refusal:
        await client.create("desk", secrets=bad)
    assert "Zq7" not in str(refusal.value)


@pytest.mark.long
async def test_the_command_line_reads_a_secret_from_a_variable(client, host, noeta, monkeypatch):
    await host(desk(prove))
    monkeypatch.setenv("PAYMENTS", SECRET)
    code, output = await noeta("run", "prove", "--agent", "desk", "--secret-env", "key=PAYMENTS")
    assert (code, digest(SECRET) in output) == (0, True)
