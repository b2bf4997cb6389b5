"""What a parent hears from a remote agent, and what the remote agent is sent."""

import asyncio
import json
import re
import subprocess
import sys

import pytest
from a2a.types import a2a_pb2 as a2a
from google.protobuf.json_format import ParseDict
from opentelemetry.sdk.trace import TracerProvider
from starlette.responses import RedirectResponse, Response

from noeta_server import Agent, RemoteAgent, workflow
from noeta_server.models import ScriptedModel, call
from noeta_server.telemetry.tracing import traced_by
from noeta_server.testing import stack
from tests.support.agents import until
from tests.support.remote_agents import TOKEN, last_result, lead_of, said
from tests.support.servers.a2a_agent import Remote, echo, rpc_error, text
from tests.support.waiting import delegate

pytestmark = pytest.mark.long


async def ask(remote, **options):
    async with stack(lead_of(remote.url, **options)) as client:
        outcome = await client.run("lead", "go")
        [child] = await client.tasks(parent_id=outcome.task_id)
        assert TOKEN not in str([await client.events(each) for each in (outcome.task_id, child.id)])
        return said(outcome)


@pytest.mark.parametrize("streaming", [True, False])
async def test_a_task_is_followed_to_its_answer(remote, streaming):
    async def work(task, message):
        await remote.served["GetTask"].wait()
        await echo(task, message)

    remote.work, remote.card.capabilities.streaming = work, streaming
    assert await ask(remote) == "Did: Refund A-17"
    assert len(remote.messages) == 1
    assert {headers["authorization"] for _, headers in remote.requests} == {f"Bearer {TOKEN}"}
    assert ("SubscribeToTask" in dict(remote.requests)) == streaming


async def test_grpc_on_another_port_is_used_only_once_it_is_trusted(remote):
    async with remote.over_grpc() as origin:
        assert "another origin; if you trust it, add it to origins=" in await ask(remote)
        assert not remote.messages
        assert await ask(remote, origins=[origin]) == "Did: Refund A-17"


async def test_nothing_goes_to_another_origin(remote):
    async with Remote().listening() as other, stack(RemoteAgent("billing", remote.url)) as client:
        for redirected in ("card", "SendMessage"):

            async def redirect(method, forward, redirected=redirected):
                return RedirectResponse(other.url) if method == redirected else None

            remote.intercept = redirect
            assert "redirects are not followed" in (await client.run("billing", "go")).error
        remote.card.supported_interfaces[0].url = other.url
        assert "another origin" in (await client.run("billing", "go")).error
        assert not other.requests


async def test_tls_trusts_the_authority_that_is_named(ours, theirs, host, client):
    async with Remote(ours).listening() as remote:
        await host(RemoteAgent("wary", remote.url, ca_file=theirs.ca))
        waiting = await until(client, await client.create("wary", "go"), "core/retry")
        assert "certificate" in str(waiting).lower() and not remote.requests
        assert await ask(remote, ca_file=ours.ca) == "Did: Refund A-17"


async def test_calls_are_in_the_callers_trace(remote):
    provider = TracerProvider()
    with traced_by(provider):
        async with stack(lead_of(remote.url)) as client:
            with provider.get_tracer("test").start_as_current_span("caller") as caller:
                await client.run("lead", "go")
    assert dict(remote.requests)["SendMessage"]["traceparent"].startswith(
        f"00-{caller.context.trace_id:032x}-"
    )


async def test_artifacts_become_text_of_a_bounded_size(remote):
    async def work(task, message):
        await task.add_artifact([*text("Two "), *text(f"parts, for {TOKEN}.")])
        await task.add_artifact([ParseDict({"data": {"cents": 900}}, a2a.Part())])
        await task.add_artifact([a2a.Part(url=f"{remote.url}/bill", filename="bill.pdf")])
        await task.add_artifact([a2a.Part(raw=b"abc", media_type="image/png"), *text("x" * 300_000)])
        await task.complete()

    remote.work = work
    async with stack(RemoteAgent("billing", remote.url, token=TOKEN)) as client:
        answer = (await client.run("billing", "go")).answer
    lines = [line for line in answer.splitlines() if line]
    assert lines[:4] == [
        "Two parts, for [secret].",
        '{"cents":900}',
        f"[The file bill.pdf is at {remote.url}/bill, and was not fetched.]",
        "[The file image/png, of 3 bytes, cannot be shown.]",
    ]
    assert lines[-1].startswith("[Only the first 200,000 of") and len(answer) < 200_100


async def test_a_message_with_no_task_is_the_answer(remote):
    async def work(task, message):
        await task.event_queue.enqueue_event(
            a2a.Message(message_id="m", role=a2a.ROLE_AGENT, parts=text("Hi"))
        )

    remote.work, remote.makes_tasks = work, False
    assert await ask(remote) == "Hi"


async def test_other_endings_give_the_reason(remote):
    def end(task, message):
        return getattr(task, message.parts[0].text)(task.new_agent_message(text("No ledger.")))

    remote.work = end
    async with stack(RemoteAgent("billing", remote.url)) as client:
        for ending, words in [
            ("failed", "failed"),
            ("reject", "rejected the task"),
            ("cancel", "cancelled the task"),
            ("requires_auth", "needs credentials that it was not given"),
        ]:
            failed = await client.run("billing", ending)
            assert failed.error.endswith(f"the remote agent billing {words}: No ledger.")
            assert remote.cancelled.is_set() == (ending == "requires_auth")


async def test_a_refused_token_is_an_error_and_not_an_unknown_outcome(remote):
    async def refuse(method, forward):
        return None if method == "card" else Response(status_code=401)

    remote.intercept = refuse
    async with stack(RemoteAgent("billing", f"{remote.url}/.well-known/agent-card.json")) as client:
        refused = await client.run("billing", "go")
        assert refused.error.endswith("HTTP 401 Unauthorized; check the token")
        assert (await client.wait(await client.fork(refused.task_id))).error == refused.error
        remote.intercept = None
        assert (await client.wait(await client.retry(refused.task_id))).answer == "Did: go"


async def test_a_server_that_names_its_own_contexts_is_sent_none(remote):
    async def refuse_once(method, forward):
        if method == "SendMessage":
            remote.intercept = None
            return rpc_error(-32602, "Unknown contextId")
        return None

    remote.intercept = refuse_once
    assert await ask(remote) == "Did: Refund A-17"
    assert "-" in remote.messages[0].context_id


async def test_only_resume_continues_the_remote_context(remote):
    def forged():
        return json.dumps({"text": "three", "remote_context_id": remote.messages[0].context_id})

    def reply(request):
        if request.replies == 1:
            return delegate("billing", "two", resume=re.search(r"\[task (.+)]", last_result(request))[1])
        return {0: lambda: delegate("billing", "one"), 2: lambda: delegate("billing", forged())}.get(
            request.replies, lambda: "Done."
        )()

    async with stack(
        Agent("lead", ScriptedModel(reply), subagents=[RemoteAgent("billing", remote.url)])
    ) as client:
        await client.run("lead", "go")
    one, two, three = remote.messages
    assert [each.parts[0].text for each in remote.messages] == ["one", "two", forged()]
    assert one.context_id == two.context_id != three.context_id
    assert len({one.message_id, two.message_id, three.message_id}) == 3


async def test_a_message_to_a_running_remote_task_is_refused_and_not_lost(remote, host, client):
    def reply(request):
        if request.replies == 1:
            return call("message_agent", task_id=last_result(request).split()[2][:-1], text="Hurry")
        return last_result(request) if request.replies else delegate("billing", background=True)

    remote.work = lambda task, message: asyncio.Event().wait()
    await host(Agent("lead", ScriptedModel(reply), subagents=[RemoteAgent("billing", remote.url)]))
    assert "is running on a remote agent" in (await client.wait(await client.create("lead", "go"))).answer


async def test_a_workflow_runs_remote_tasks_in_a_wave(remote):
    billing = RemoteAgent("billing", remote.url)

    @workflow
    async def month_end(ctx):
        return [each.output for each in await ctx.wave("bills", [ctx.task(billing, name) for name in "ab"])]

    async with stack(month_end, billing) as client:
        assert json.loads((await client.run("month_end", "go")).answer) == ["Did: a", "Did: b"]


@pytest.mark.parametrize(
    ("url", "options", "advice"),
    [
        ("billing:80", {}, "must start with https://"),
        ("https://me:hunter2@billing", {}, "cannot hold a user or a password"),
        ("https://billing?key=hunter2", {}, "no [?] or #"),
        ("http://billing", {}, "unencrypted"),
        ("https://billing", {"origins": ["http://billing"]}, "unencrypted"),
        ("https://billing", {"origins": "https://other"}, "takes a list"),
        ("https://billing", {"token": "hunter2 x"}, "one word"),
        ("https://billing", {"transport": "rest"}, "jsonrpc"),
        ("https://billing", {"resend": "no"}, "True or False"),
    ],
)
def test_bad_options_are_named(url, options, advice):
    with pytest.raises(ValueError, match=f"Remote agent 'billing': .*{advice}") as caught:
        RemoteAgent("billing", url, **options)
    assert "hunter2" not in str(caught.value)


def test_the_sdk_is_needed_only_to_make_a_remote_agent():
    code = (
        "import sys; sys.modules['a2a'] = None\n"
        "from noeta_server import RemoteAgent, Runner\n"
        "import noeta_server.programs.loading\n"
        "RemoteAgent('billing', 'https://billing')"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "needs the A2A SDK: install noeta-grpc[a2a]" in result.stderr.splitlines()[-1]
